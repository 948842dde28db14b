//! Secrets that are recognised by their own format, or by the fixed text around them.

use std::ops::Range;

use regex::bytes::Captures;

use super::secrecy::{Secrecy, is_encoded_byte};
use super::tail;

/// In each alternative, the one group that takes part is the secret. An alternative that can read far and then
/// fail must not be able to start again within what it read, or a search would take quadratic time.
pub const SHAPES: &str = concat!(
    r"(-----BEGIN [A-Z0-9 ]*PRIVATE KEY[A-Z ]*-----(?s:.*?)(?:-----END [A-Z0-9 ]+-----|\z))",
    r"|(-----END [A-Z0-9 ]*PRIVATE KEY[A-Z ]*-----)",
    r"|Private-Lines: \d+\s+([A-Za-z0-9+/=\r\n]+)\nPrivate-MAC",
    // Keys that their issuers mark with a prefix.
    r"|(?:\b|_|\\[nrt]|%[[:xdigit:]]{2})(",
    r"sk-[\w-]{16,}|[sr]k_(?:live|test|prod)_\w{10,}|A[KS]IA[A-Z0-9]{16}|LTAI[A-Za-z0-9]{20}",
    r"|(?:gh[pousr]|github_pat|whsec|lsv2|do[opr]_v1|shp(?:at|ca|pa|ss)|lin_api|glsa|sbp|sb_secret",
    r"|sntry[su]|rubygems|pscale_(?:tkn|pw|oauth)|pcsk|dckr_pat|CLOJARS)_[\w-]{20,}",
    r"|(?:gl(?:pat|ptt|rt|dt|cbt|ft|oas|agent)|GOCSPX|PMAK|NRAK|sq0(?:atp|csp)|xkeysib|tskey",
    r"|AGE-SECRET-KEY|xai|pplx|nvapi|tvly|pypi)-[\w-]{20,}(?:\.[\w.-]{8,})?",
    r"|(?:xox[abeoprs]|xapp)-[\w-]{10,}|(?:hf|gsk|npm|r8|ntn|api_org|sk|secret)_[A-Za-z0-9]{30,}",
    r"|(?:AIza|AKCp|ATATT3|ABSK|glc_eyJ|ops_eyJ|eyJrIjoi|LS0tLS1CRUdJTiB[QSFP][UST0])[\w+/=-]{28,}",
    r"|(?:ya29|hv[sb]|dp\.(?:pt|st|sa|ct)|dt0c01|SG)\.[\w-]{20,}[\w.-]*|ya29\.[\w.-]{20,}",
    r"|(?:dapi|key-|pul-|SK)[0-9a-f]{32,}",
    r"|atlasv1\.[\w=-]{20,}|eyJ(?:hbGc|[A-Za-z0-9]{12})[A-Za-z0-9]*\.[\w-]{8,}[\w.-]*",
    r")",
    r"|\d:(AA[\w-]{30,})|(\dQ~[\w~.-]{31,})",
    r"|\b(?i:bearer)(?: +|%20)([\w.~+/=-]{16,}|[A-Za-z_.-]*[0-9][\w.~+/=-]{4,})",
    // Places in a URL or a database's address.
    r#"|://[^\s/:"']*:([^\s/"']+|\d*[^\s/:"'\d][^\s:"']*)@|://([A-Za-z0-9]{16,})@|(@(?:tcp|unix)\()"#,
    r#"|jdbc:oracle:\w+:\w+/([^\s/@"']+)@"#,
    r"|(?:hooks\.slack\.com/(?:services|workflows|triggers)|discord(?:app)?\.com/api/webhooks",
    r"|webhook\.office\.com/webhookb2)/([\w/@-]+)",
    r#"|[?&](?i:key|auth|pwd|sig|(?:x-\w+-)?signature)=([^\s"'\\&#<>]+)"#,
    // A line of a PostgreSQL password file.
    r"|:(?:[56]43\d|\*):[\w*-]+:[\w*.-]+:([^\s:]+)",
    // Statements and calls that take a password without naming it.
    r#"|(?i:identified (?:with \w+ )?by) +<Q>([^\n"'\\]+)"#,
    r#"|(?:(?:Basic|Digest)Auth|Credentials?|\.login|\.basic_auth|\bauth ?= ?)\([^\s,()]+, *<Q>([^\s"'\\]+)<Q>\)"#,
    r#"|echo +(?:-n +)?<Q>?([^\s|"'\\]+)<Q>? *\| *(?:sudo -S|(?:sudo )?chpasswd|\w+ login)"#,
);

/// The secret in a match of [`SHAPES`].
pub fn secret(text: &[u8], groups: &Captures<'_>) -> Option<Range<usize>> {
    let found = groups.iter().skip(1).flatten().next()?;
    if matches!(found.as_bytes(), b"@tcp(" | b"@unix(") {
        // Looking back from here is cheaper than following every colon of every text.
        let before = tail(&text[..found.start()], 128);
        let password = pattern!(r#"\w:([^\s:"']+)$"#).captures(before)?.get(1)?.as_bytes();
        return Secrecy::Secret.hides_text(password).then(|| found.start() - password.len()..found.start());
    }
    if found.as_bytes().starts_with(b"-----END") {
        // The text starts inside a key. Stopping at a dash keeps this from reading an earlier key again.
        let is_body = |byte: &&u8| is_encoded_byte(**byte) && **byte != b'-';
        let body = text[..found.start()].iter().rev().take_while(is_body).count();
        return (body > 2).then(|| found.start() - body..found.end());
    }
    Secrecy::Secret.hides_text(found.as_bytes()).then(|| found.range())
}
