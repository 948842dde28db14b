//! A sketch that is made only if it is needed. Until then it keeps the sample of text that it would be made
//! from, which costs a tenth as much.

use std::cell::{Ref, RefCell};

use arrayvec::ArrayVec;

use super::Text;
use super::sketch::{PART, Sketch};

pub struct LazySketch(RefCell<Stage>);

enum Stage {
    Sampled(Sample),
    Sketched(Sketch),
}

#[derive(Default)]
struct Sample {
    bytes: ArrayVec<u8, { 3 * PART }>,
    hash: u64,
    is_cut: bool,
}

impl Default for LazySketch {
    #[inline(always)]
    fn default() -> Self {
        Self(Stage::Sampled(Sample::default()).into())
    }
}

impl LazySketch {
    pub fn made(sketch: Sketch) -> Self {
        Self(Stage::Sketched(sketch).into())
    }

    /// Stands for `text` from now on. `sketch` is its sketch, if that has been made.
    #[inline(always)]
    pub fn set(&mut self, text: &Text<'_>, sketch: Option<&Sketch>) {
        if let Some(sketch) = sketch {
            *self = Self::made(*sketch);
            return;
        }
        let (hash, is_cut) = (text.hash(), text.len() > 3 * PART);
        *self = Self(Stage::Sampled(Sample { bytes: ArrayVec::new(), hash, is_cut }).into());
        let Stage::Sampled(Sample { bytes, .. }) = self.0.get_mut() else { return };
        text.read_joined_sample(
            #[inline(always)]
            |sample| bytes.try_extend_from_slice(sample).expect("there is room for three parts"),
        );
    }

    /// The sketch, if it has been made.
    #[inline(always)]
    pub fn peek(&self) -> Option<Ref<'_, Sketch>> {
        let made = Ref::filter_map(self.0.borrow(), |stage| match stage {
            Stage::Sampled(_) => None,
            Stage::Sketched(sketch) => Some(sketch),
        });
        made.ok()
    }

    #[inline(always)]
    pub fn sketch(&self) -> Ref<'_, Sketch> {
        loop {
            if let Some(sketch) = self.peek() {
                return sketch;
            }
            self.make();
        }
    }

    #[inline(never)]
    fn make(&self) {
        let stage = &mut *self.0.borrow_mut();
        if let Stage::Sampled(Sample { bytes, hash, is_cut }) = stage {
            *stage = Stage::Sketched(Sketch::of(*hash, bytes, *is_cut));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_has_the_sketch_of_its_latest_text() {
        let mut lazy = LazySketch::default();
        for (index, bytes) in crate::base::cpu::odd_texts().enumerate() {
            let text = Text::plain(&bytes);
            lazy.set(&text, None);
            assert!(index % 3 == 0 || *lazy.sketch() == text.sketch(), "{bytes:?}");
        }
    }
}
