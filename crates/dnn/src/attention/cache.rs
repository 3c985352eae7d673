//! Writing new tokens into a cache of keys or values.

use wavelane_hal::{Float, Vector, View, ViewMut};
use wavelane_kcache::{Source, apply, embed, mirrored};
use wavelane_primitives::rows::{Room, Row, RowFunction, Rows, Scalar};
use wavelane_primitives::{Flag, Tensor, in_compute_type};

use super::{Attention, Settings};
use crate::error::naming;
use crate::operations::{FLOATS, Operand};
use crate::{Dnn, Error, Result};

static SOURCE: Source = embed!("attention/", "cache.hip");
pub(super) static APPEND: RowFunction =
    RowFunction::new::<5, Append>(&SOURCE, "wl::Append", FLOATS);

/// cache.hip says what the operands are.
#[apply(mirrored!)]
#[derive(Clone, Copy)]
#[repr(C)]
struct Append {
    tokens: i64,
    room: i64,
    page_size: i64,
    page_count: i64,
    slot_stride: i64,
    page_stride: i64,
    entry_stride: i64,
    has_query_lengths: Flag,
    has_pages: Flag,
}

fn on_cpu<S: Scalar>(append: &Append, row: &Row<'_, 5>) {
    let (first, token) = (row.first(), row.first().number(0) as i64);
    let count = if append.has_query_lengths.get() {
        append.tokens.min(first.get(3))
    } else {
        append.tokens
    };
    let place = first.get::<i64>(2) - count + token;
    if token >= count || !(0..append.room).contains(&place) {
        return;
    }
    let mut shift = place * append.slot_stride;
    if append.has_pages.get() {
        let page: i64 =
            first.shifted(4, (place / append.page_size * append.entry_stride) as isize).get(4);
        if page >= append.page_count {
            return;
        }
        shift = page * append.page_stride + place % append.page_size * append.slot_stride;
    }
    for strip in row.strips() {
        strip.shifted(1, shift as isize).write(1, strip.read::<S>(0, &mut Room::new()));
    }
}

impl Dnn {
    /// Writes the keys or the values of new tokens, which are (batch, key heads, tokens, head size),
    /// where this attention will read them. They become each member's last, so its
    /// [key length](Attention::key_lengths) must count them already.
    ///
    /// A token whose place or page does not exist is dropped. No two may have one place.
    pub fn append_to_cache<T: Float>(
        &self,
        attention: &Attention<'_, T>,
        new: View<'_, T, 4>,
        cache: ViewMut<'_, T, 4>,
    ) -> Result<()> {
        naming("append_to_cache", || {
            self.append(&attention.settings, Tensor::of(new), Tensor::of(cache))
        })
    }

    fn append<'a>(
        &self,
        settings: &Settings<'a>,
        new: Operand<'a>,
        cache: Operand<'a>,
    ) -> Result<()> {
        let ([batch, heads, tokens, size, ..], [page_count, _, page_size, ..]) =
            (new.shape, cache.shape);
        cache.shaped("cache", &[page_count, heads, page_size, size])?;
        let room = settings.room(batch, ("cache", &cache))?;
        let Some(key_lengths) = settings.key_lengths else {
            return Err(Error::Invalid {
                field: "key_lengths",
                reason: "they are needed to place the tokens".to_owned(),
            });
        };
        let spread = |tensor: Operand<'a>, strides: [isize; 4]| {
            Tensor::new(tensor.at, tensor.element, new.shape.into_iter().zip(strides))
        };
        let by_member = |tensor: Operand<'a>| spread(tensor, [tensor.strides[0], 0, 0, 0]);
        let [lengths, counts] = [key_lengths, settings.query_lengths.unwrap_or(key_lengths)]
            .map(|it| by_member(Tensor::of(Vector::from(it))));
        let ([page, head, slot, column, ..], pages) =
            (cache.strides, settings.pages.map(Tensor::of));
        let target = spread(cache, [if pages.is_some() { 0 } else { page }, head, 0, column]);
        let in_bytes = |stride: isize, size: usize| stride.wrapping_mul(size as isize) as i64;
        let append = Append {
            tokens: tokens as i64,
            room: room as i64,
            page_size: page_size as i64,
            page_count: page_count as i64,
            slot_stride: in_bytes(slot, new.element.size()),
            page_stride: in_bytes(page, new.element.size()),
            entry_stride: pages.map_or(0, |table| in_bytes(table.strides[1], size_of::<u32>())),
            has_query_lengths: settings.query_lengths.is_some().into(),
            has_pages: pages.is_some().into(),
        };
        let rows = Rows::new([new, target, lengths, counts, pages.map_or(lengths, by_member)]);
        let rows = rows.along(|axis| axis == 3).numbered(|axis| axis == 2);
        let on_cpu = |row: &Row<'_, 5>| in_compute_type!(new.element, on_cpu(&append, row));
        // SAFETY: each place and page is checked against the cache before it is used. Tokens that
        // a bad table sends to one place leave some mixture of their numbers there.
        Ok(unsafe { self.context.each_row((&APPEND, new.element), append, rows, &[], &on_cpu) }?)
    }
}
