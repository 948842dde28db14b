//! What each signal adds to the sum, in thousandths of a stop. Written by scripts/fit_detector.py.

/// The same call and outcome for the third time or more, with no change between.
pub const REPEAT: i32 = 370;
/// Any such repeat, the second included, within four steps of the last.
pub const REPEAT_SOON: i32 = 65;
/// Any such repeat of a read or a search.
pub const REPEAT_LOOK: i32 = 65;
/// A slightly changed request gets an informative answer for the fourth time.
pub const SAME_ANSWER: i32 = 235;
/// A quite different request does.
pub const DEAD_END: i32 = 60;
/// The answer recurs in a cycle whose requests differ only in numbers.
pub const TEMPLATE: i32 = 135;
/// A new write gets the informative answer of an earlier one.
pub const FUTILE_WRITE: i32 = 210;
/// An earlier write is sent again, and gets the same informative answer.
pub const RESENT: i32 = 270;
/// A write fails in a new way.
pub const FAILED_WRITE: i32 = 190;
/// A variation of a call that has just failed fails in a new way.
pub const FAILED_AGAIN: i32 = 250;
/// A new result, or the acknowledgement of a new request.
pub const PROGRESS: i32 = -30;
