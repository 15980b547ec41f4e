//! Fields that most values never use, kept out of line until they are.

use std::ops::Deref;

use crate::memory;

/// Reads as a blank `T` until it is [filled](Rare::fill), and takes only a pointer meanwhile.
#[derive(Default)]
pub struct Rare<T>(Option<Box<T>>);

pub trait Blank: Default + 'static {
    const BLANK: &'static Self;

    fn is_blank(&self) -> bool;
}

impl<T: Blank> Rare<T> {
    pub fn fill(&mut self) -> &mut T {
        self.0.get_or_insert_default()
    }

    /// For a change that would leave a blank `T` as it is.
    pub fn filled(&mut self) -> Option<&mut T> {
        self.0.as_deref_mut()
    }

    pub fn free_if_blank(&mut self) {
        self.0.take_if(|fields| fields.is_blank());
    }

    /// Without what the fields point to.
    pub fn box_memory(&self) -> usize {
        self.0.as_ref().map_or(0, |_| memory::block(size_of::<T>()))
    }
}

impl<T: Blank> Deref for Rare<T> {
    type Target = T;

    fn deref(&self) -> &T {
        self.0.as_deref().unwrap_or(T::BLANK)
    }
}
