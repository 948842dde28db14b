//! The latest few items, in memory that is allocated once.

use std::collections::VecDeque;

pub struct Window<T> {
    items: VecDeque<T>,
    size: usize,
}

impl<T> Window<T> {
    pub fn new(size: usize) -> Self {
        Self { items: VecDeque::with_capacity(size), size }
    }

    /// Gives the item in its place, unless the window has no room at all.
    #[inline(always)]
    pub fn push(&mut self, item: T) -> Option<&mut T> {
        if self.items.len() == self.size {
            self.items.pop_back();
        }
        if self.size > 0 {
            self.items.push_front(item);
        }
        self.items.front_mut()
    }

    /// Newest first.
    #[inline]
    pub fn iter(&self) -> impl DoubleEndedIterator<Item = &T> + ExactSizeIterator {
        self.items.iter()
    }

    /// The items in the form that `convert` gives them, oldest first.
    pub fn save<S>(&self, convert: impl Fn(&T) -> S) -> Vec<S> {
        self.items.iter().rev().map(convert).collect()
    }

    /// Takes in what [`Window::save`] gave. The size stays as the guard's settings made it.
    pub fn load<S>(&mut self, saved: Vec<S>, convert: impl Fn(S) -> T) {
        for item in saved {
            self.push(convert(item));
        }
    }

    pub fn clear(&mut self) {
        self.items.clear();
    }
}
