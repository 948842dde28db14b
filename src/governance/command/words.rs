//! Splits a command into words, unless a shell would do more with it than remove its quotes.

/// `None` if the command is unparsable, or holds an operator, an expansion or a comment.
pub fn split(command: &str) -> Option<Vec<String>> {
    let command = command.trim_start_matches([' ', '\t', '\n']).trim_end_matches([' ', '\t', '\n', '\r']);
    let mut characters = command.chars().peekable();
    let (mut quote, mut previous) = (None, ' ');
    while let Some(character) = characters.next() {
        let next = characters.peek().copied();
        match (quote, character) {
            (_, '\0') => return None,
            (Some(open), _) if open == character => quote = None,
            (Some('\''), _) => {}
            (_, '\\') => _ = characters.next().filter(|&escaped| escaped != '\0')?,
            // A dollar before the closing quote is a pattern's anchor, and no shell expands it.
            (Some(_), '$') if next == Some('"') => {}
            (_, '$' | '`') => return None,
            (Some(_), _) => {}
            (None, '\'' | '"') => quote = Some(character),
            (None, '|' | '&' | ';' | '<' | '>' | '(' | ')' | '*' | '?' | '[' | '{' | '}') => return None,
            (None, '#') if matches!(previous, ' ' | '\t') => return None,
            (None, '~') if matches!(previous, ' ' | '\t' | '=' | ':') => return None,
            (None, '!') if next != Some(' ') => return None,
            (None, _) if character.is_control() && character != '\t' => return None,
            (None, _) => {}
        }
        // A line continuation vanishes, so what came before it still counts.
        if (character, next) != ('\\', Some('\n')) {
            previous = character;
        }
    }
    shlex::split(command)
}
