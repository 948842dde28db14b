//! How a guard declares itself. The Python class, the keys of a config file and the guard's place in a
//! pipeline all follow from that one declaration.

use std::fmt::Debug;
use std::sync::Arc;

use super::Guard;

/// What a guard is for, which decides what a tool's policy can hide from it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Purpose {
    /// It looks for loops or stalls. A policy can hide a tool's steps from it, or replace it.
    Loops,
    /// It counts failures. Policies treat it likewise, except that it sees the successes of a polled tool,
    /// since they end a row of failures.
    Failures,
    /// It is a plain limit, which no policy lifts.
    Limit,
}

/// What the rest of the program needs to know about a class of guard.
#[derive(Debug)]
pub struct Traits {
    pub purpose: Purpose,
    /// It trips at an exact number of results, so it must not miss one.
    pub counts_results: bool,
    /// It reads the time between steps. Direct calls of other guards do not pay for reading the clock.
    pub reads_clock: bool,
    /// Its [`Guard::peek`] reads the arguments' text, and not only their hash.
    pub peeks_at_text: bool,
}

impl Traits {
    pub const fn of(purpose: Purpose) -> Self {
        Self { purpose, counts_results: false, reads_clock: false, peeks_at_text: false }
    }
}

/// One argument of a guard's constructor.
#[derive(Debug)]
pub struct Setting {
    pub name: &'static str,
    /// See [`super::settings::SettingType`].
    pub kind: &'static str,
    pub required: bool,
}

#[derive(Debug)]
pub struct Class {
    pub name: &'static str,
    pub settings: &'static [Setting],
    pub traits: Traits,
}

/// A guard's checked settings, from which every run gets fresh state. A snapshot tells two guards apart by
/// their class and their `Debug` text.
pub trait Template: Debug + Send + Sync + 'static {
    fn start(&self) -> Box<dyn Guard>;

    /// The state of a guard in a tool's policy.
    fn start_for_one_tool(&self) -> Box<dyn Guard> {
        self.start()
    }

    /// When it stops a run even if no step comes, counted from the run's start.
    fn deadline_ns(&self) -> Option<u64> {
        None
    }
}

/// A guard of any class, as a plan lists it.
#[derive(Clone, Debug)]
pub struct Spec {
    pub class: &'static Class,
    pub template: Arc<dyn Template>,
}

/// Declares the guard of a file, which `mod.rs` must also register.
///
/// The settings read as in Python, but with Rust's types and a comma after each. A default is a literal, or
/// the name of a public constant, which Python shows as `...` unless `shown as` gives the signature. The type
/// after the arrow implements [`Template`], and has a function `checked` that takes the settings in order.
macro_rules! declare_guard {
    (
        $(#[doc = $doc:tt])+
        $class:ident(
            $($name:ident: $type:ty $(= $default:tt)?,)*
            $(*, $($keyword:ident: $keyword_type:ty = $keyword_default:tt,)+)?
        ) -> $template:ident $(, shown as $shown:tt)?;
        $traits:expr
    ) => {
        pub static CLASS: super::Class = super::Class {
            name: stringify!($class),
            settings: &[
                $(declare_guard!(@setting $name: $type $(= $default)?),)*
                $($(declare_guard!(@setting $keyword: $keyword_type = $keyword_default),)+)?
            ],
            traits: $traits,
        };

        impl From<$template> for super::Spec {
            fn from(template: $template) -> Self {
                Self { class: &CLASS, template: std::sync::Arc::new(template) }
            }
        }

        /// Hands the declaration to a macro of the bindings.
        #[cfg(feature = "python")]
        macro_rules! declaration {
            ($receiver:ident) => {
                $receiver! {
                    $class [$(#[doc = $doc])+] $template($($name: $type,)* $($($keyword: $keyword_type,)+)?)
                    [$($name $(= $default)?,)* $(*, $($keyword = $keyword_default,)+)?] [$($shown)?]
                }
            };
        }
        #[cfg(feature = "python")]
        pub(crate) use declaration;
    };
    (@setting $name:ident: $type:ty $(= $default:tt)?) => {
        super::class::Setting {
            name: stringify!($name),
            kind: <$type as super::settings::SettingType>::KIND,
            required: stringify!($($default)?).is_empty(),
        }
    };
}
