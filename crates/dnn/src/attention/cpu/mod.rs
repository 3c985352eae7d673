//! Attention on the CPU's threads. A task takes up to 64 rows, one in each lane of its panels, so
//! keys and values are used as they lie and a softmax needs no sum across lanes.

mod backward;
mod few_rows;
mod forward;

pub(super) use backward::backward;
pub(super) use forward::forward;

use std::ops::Range;

use wavelane_hal::{DevicePtr, ElementType};

use super::problem::{Heads, LARGEST_HEAD, Problem};
use crate::simd::{Floats, Line, Product, WIDTH};

/// The keys of one step.
const STEP: usize = 96;

/// Mirrors `Sequence` in attention.h. Only a checked call makes one, so its reads are safe.
#[derive(Clone, Copy)]
struct Sequence<'a> {
    p: &'a Problem,
    element: ElementType,
    member: usize,
    kv_head: usize,
    queries: usize,
    keys: usize,
}

impl<'a> Sequence<'a> {
    /// # Safety
    /// The problem's operands are on the host, have this type and outlive the sequence. Each
    /// output is written by one thread.
    unsafe fn new(element: ElementType, p: &'a Problem, index: usize) -> Self {
        let (member, kv_head) = (index / p.kv_heads as usize, index % p.kv_heads as usize);
        let length = |lengths: DevicePtr, room: u32| match lengths {
            DevicePtr::NULL => room,
            // SAFETY: there is one for each member.
            _ => room.min(unsafe { *lengths.as_ptr::<u32>().add(member) }),
        } as usize;
        let (queries, keys) = (length(p.query_lengths, p.queries), length(p.key_lengths, p.keys));
        Self { p, element, member, kv_head, queries, keys }
    }

    fn sizes(&self) -> [usize; 2] {
        [self.p.head_size as usize, self.p.value_size as usize]
    }

    fn at(element: ElementType, heads: &Heads, index: [usize; 3]) -> Floats {
        let offset: isize =
            index.iter().zip(heads.strides).map(|(&i, stride)| i as isize * stride).sum();
        Floats {
            element,
            first: heads.data.byte_offset(offset * element.size() as isize),
            stride: heads.strides[3],
        }
    }

    fn row_index(&self, row: usize) -> [usize; 3] {
        let group = self.p.group.get();
        [self.member, self.kv_head * group + row % group, row / group]
    }

    fn row(&self, heads: &Heads, row: usize) -> Floats {
        Self::at(self.element, heads, self.row_index(row))
    }

    fn log_sum(&self, heads: &Heads, row: usize) -> Floats {
        Self::at(ElementType::F32, heads, self.row_index(row))
    }

    fn key(&self, heads: &Heads, key: usize) -> Floats {
        let p = self.p;
        if p.pages == DevicePtr::NULL {
            return Self::at(self.element, heads, [self.member, self.kv_head, key]);
        }
        let (entry, slot) = (key / p.page_size.get(), key % p.page_size.get());
        let offset = self.member as isize * p.page_strides[0] + entry as isize * p.page_strides[1];
        // SAFETY: the table has room for this key.
        let page = unsafe { *p.pages.as_ptr::<u32>().offset(offset) }.min(p.page_count - 1);
        Self::at(self.element, heads, [page as usize, self.kv_head, slot])
    }

    fn keys_of(&self, row: usize) -> Range<usize> {
        let end = match row / self.p.group.get() {
            query if query >= self.queries => 0,
            query if self.p.is_causal.get() => (query + self.keys + 1).saturating_sub(self.queries),
            _ => self.keys,
        };
        end.saturating_sub(self.p.window as usize)..end
    }

    fn keys_of_any(&self, rows: &Range<usize>) -> Range<usize> {
        let end = rows.end.min(self.queries * self.p.group.get());
        if rows.start >= end {
            0..0
        } else {
            self.keys_of(rows.start).start..self.keys_of(end - 1).end
        }
    }

    /// Whether some of these rows may not see some of these keys.
    fn is_edge(&self, rows: &Range<usize>, keys: &Range<usize>) -> bool {
        let sees_all =
            |row| self.keys_of(row).start <= keys.start && keys.end <= self.keys_of(row).end;
        self.p.mask.exists() || !sees_all(rows.start) || !sees_all(rows.end - 1)
    }

    /// What is added to a row's scores of some keys: the mask, or −∞ for a key that it does not see.
    fn biases(&self, row: usize, keys: &Range<usize>) -> [f32; STEP] {
        let (mut biases, seen) = ([f32::NEG_INFINITY; STEP], self.keys_of(row));
        let (start, end) = (seen.start.max(keys.start), seen.end.min(keys.end));
        if start < end {
            let own = &mut biases[start - keys.start..end - keys.start];
            match self.p.mask.exists() {
                // SAFETY: the mask has every key.
                true => unsafe { self.row(&self.p.mask, row).skip(start).read(own) },
                false => own.fill(0.0),
            }
        }
        biases
    }

    /// Adds the biases to a panel of scores, which has a line for each key.
    fn mask(&self, scores: &mut [Line], rows: &Range<usize>, keys: &Range<usize>) {
        for (lane, row) in rows.clone().enumerate() {
            for (line, bias) in scores.iter_mut().zip(self.biases(row, keys)) {
                line.0[lane] = if bias == f32::NEG_INFINITY { bias } else { line.0[lane] + bias };
            }
        }
    }

    /// Reads the heads of some keys, one after another.
    fn read_keys(&self, heads: &Heads, keys: &Range<usize>, size: usize, into: &mut Vec<f32>) {
        into.resize(keys.len() * size, 0.0);
        for (key, head) in keys.clone().zip(into.chunks_mut(size)) {
            // SAFETY: a head has this size.
            unsafe { self.key(heads, key).read(head) };
        }
    }

    /// A panel with a line for each column of these rows' heads, times a factor.
    fn panel(&self, heads: &Heads, rows: &Range<usize>, size: usize, factor: f32) -> Vec<Line> {
        let (mut panel, mut head) = (vec![Line::ZERO; size], [0.0; LARGEST_HEAD]);
        for (lane, row) in rows.clone().enumerate() {
            // SAFETY: a head has this size.
            unsafe { self.row(heads, row).read(&mut head[..size]) };
            panel.iter_mut().zip(head).for_each(|(line, value)| line.0[lane] = factor * value);
        }
        panel
    }

    /// Writes a row's head from its lane of a panel, times a factor.
    fn write_lane(&self, heads: &Heads, row: usize, panel: &[Line], factor: f32) {
        let mut head = [0.0; LARGEST_HEAD];
        head.iter_mut().zip(panel).for_each(|(value, line)| *value = factor * line.0[row % WIDTH]);
        // SAFETY: the panel has a line for each column.
        unsafe { self.row(heads, row).write(&head[..panel.len()]) };
    }
}

/// At an edge, a weight of zero must hide an infinity or NaN among the `weighed`.
fn add_weighed(product: Product<'_>, is_edge: bool, weighed: &[f32]) {
    if is_edge && !weighed.iter().fold(true, |all, value| all & value.is_finite()) {
        product.add_skipping_zeros()
    } else {
        product.add()
    }
}

/// What exponents are taken about. A row that is wholly masked then adds zero, not NaN.
#[inline(always)]
fn finite_base(largest: f32) -> f32 {
    if largest == f32::NEG_INFINITY { 0.0 } else { largest }
}

fn in_steps(all: Range<usize>, step: usize) -> impl Iterator<Item = Range<usize>> {
    all.clone().step_by(step).map(move |first| first..all.end.min(first + step))
}
