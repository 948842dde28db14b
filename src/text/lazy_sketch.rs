//! A sketch that is made only if it is needed. Until then it keeps the sample of text that it would be made
//! from, which costs a tenth as much.

use std::cell::{Ref, RefCell};

use arrayvec::ArrayVec;

use super::sketch::{PART, Sketch};
use super::words::sample_parts;
use crate::base::cpu::Cpu;
use crate::base::fast_hash;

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

    /// Stands for a text from now on. `text_hash` is that of [`Text::hash`](super::Text::hash).
    #[inline(always)]
    pub fn sample(&mut self, text: &[u8], text_hash: u64) {
        let is_cut = text.len() > 3 * PART;
        *self = Self(Stage::Sampled(Sample { bytes: ArrayVec::new(), hash: text_hash, is_cut }).into());
        let Stage::Sampled(Sample { bytes, .. }) = self.0.get_mut() else { return };
        let mut push = |part| bytes.try_extend_from_slice(part).expect("there is room for three parts");
        if is_cut {
            let [first, middle, last] = sample_parts::<PART>(text);
            push(first);
            push(middle);
            push(last);
        } else {
            push(text);
        }
    }

    #[inline(always)]
    pub fn set(&self, sketch: Sketch) {
        *self.0.borrow_mut() = Stage::Sketched(sketch);
    }

    /// Takes the sketch of another that stands for the same text, if that has been made.
    #[inline(always)]
    pub fn share(&self, other: &Self) {
        if let Stage::Sketched(sketch) = *other.0.borrow() {
            self.set(sketch);
        }
    }

    #[inline(always)]
    pub fn sketch(&self) -> Ref<'_, Sketch> {
        loop {
            let made = Ref::filter_map(self.0.borrow(), |stage| match stage {
                Stage::Sampled(_) => None,
                Stage::Sketched(sketch) => Some(sketch),
            });
            if let Ok(sketch) = made.map_err(drop) {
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

    /// Equal for texts that differ only in their digits, and have them in the same places. It must be asked
    /// for before the sketch, and is zero after that.
    #[inline(always)]
    pub fn shape(&self, cpu: Cpu) -> u64 {
        let Stage::Sampled(sample) = &*self.0.borrow() else { return 0 };
        fast_hash::ignoring_digits(cpu, &sample.bytes)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::text::Text;

    #[test]
    fn it_has_the_sketch_of_its_latest_text() {
        let mut lazy = LazySketch::default();
        for (index, bytes) in crate::base::cpu::odd_texts().enumerate() {
            let text = Text::plain(&bytes);
            lazy.sample(&bytes, text.hash());
            assert!(index % 3 == 0 || *lazy.sketch() == text.sketch(), "{bytes:?}");
        }
    }

    #[test]
    fn only_digits_make_no_difference_to_a_shape() {
        let mut lazy = LazySketch::default();
        let mut shape = |text: &str| {
            lazy.sample(text.as_bytes(), 1);
            lazy.shape(Cpu::Portable)
        };
        assert_eq!(shape("python try_17.py"), shape("python try_42.py"));
        assert_ne!(shape("python try_17.py"), shape("python run_17.py"));
    }
}
