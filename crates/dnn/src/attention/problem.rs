//! Checks a call, and describes it as attention.h does. The CPU reads the same description.

use smallvec::SmallVec;
use wavelane_hal::{Access, DevicePtr, ElementType, Slice};
use wavelane_kcache::{apply, mirrored};
use wavelane_primitives::Flag;
use wavelane_primitives::counting::Divisor;

use super::Settings;
use crate::Result;
use crate::error::require;
use crate::operations::{Operand, broadcast};

pub(super) const LARGEST_HEAD: usize = 256;
/// The kernels count rows and keys in 32 bits, with room to spare.
const MOST_TOKENS: usize = 1 << 28;

#[apply(mirrored!)]
#[derive(Clone, Copy)]
#[repr(C)]
pub(super) struct Heads {
    pub data: DevicePtr,
    #[hip("batch head token column")]
    pub strides: [isize; 4],
}

impl Heads {
    const NONE: Self = Self { data: DevicePtr::NULL, strides: [0; 4] };

    fn of(tensor: &Operand<'_>) -> Self {
        let stride = |axis: usize| if tensor.shape[axis] > 1 { tensor.strides[axis] } else { 0 };
        Self { data: tensor.at.address(), strides: std::array::from_fn(stride) }
    }

    pub fn exists(&self) -> bool {
        self.data != DevicePtr::NULL
    }
}

#[apply(mirrored!)]
#[derive(Clone, Copy)]
#[repr(C)]
pub(super) struct Problem {
    pub q: Heads,
    pub k: Heads,
    pub v: Heads,
    pub mask: Heads,
    pub query_lengths: DevicePtr,
    pub key_lengths: DevicePtr,
    pub pages: DevicePtr,
    pub page_strides: [isize; 2],
    pub batch: u32,
    pub kv_heads: u32,
    pub queries: u32,
    pub keys: u32,
    pub head_size: u32,
    pub value_size: u32,
    pub page_count: u32,
    pub window: u32,
    pub group: Divisor,
    pub page_size: Divisor,
    pub is_causal: Flag,
    pub scale: f32,
}

impl Problem {
    /// The key heads of all members.
    pub fn sequences(&self) -> usize {
        self.batch as usize * self.kv_heads as usize
    }

    /// The queries of all the heads that share a key head.
    pub fn rows(&self) -> usize {
        self.queries as usize * self.group.get()
    }

    pub fn all_rows(&self) -> usize {
        self.sequences() * self.rows()
    }
}

#[apply(mirrored!)]
#[derive(Clone, Copy)]
#[repr(C)]
pub(super) struct Forward {
    pub problem: Problem,
    pub o: Heads,
    pub log_sums: Heads,
    pub split_outputs: DevicePtr,
    pub split_log_sums: DevicePtr,
    pub splits: u32,
    pub tiles: u32,
}

#[apply(mirrored!)]
#[derive(Clone, Copy)]
#[repr(C)]
pub(super) struct Backward {
    pub problem: Problem,
    pub o: Heads,
    pub d_o: Heads,
    pub log_sums: Heads,
    pub dq: Heads,
    pub dk: Heads,
    pub dv: Heads,
    pub totals: DevicePtr,
    pub tiles: usize,
}

pub(super) struct Call<'a> {
    pub element: ElementType,
    pub problem: Problem,
    pub accesses: SmallVec<[Access<'a>; 16]>,
    inputs: [Operand<'a>; 3],
}

impl Settings<'_> {
    /// Checks the lengths and the pages against a batch and its cache, and returns each member's
    /// room for keys.
    pub(super) fn room(
        &self,
        batch: usize,
        (name, cache): (&'static str, &Operand<'_>),
    ) -> Result<usize> {
        for (name, lengths) in
            [("query_lengths", self.query_lengths), ("key_lengths", self.key_lengths)]
        {
            let count = lengths.map_or(batch, |lengths| lengths.len());
            require(count == batch, name, || format!("there are {count}, for a batch of {batch}"))?;
        }
        let [members, _, tokens, ..] = cache.shape;
        let [rows, entries] = self.pages.map_or([members, 1], |table| table.shape());
        require(rows == batch, if self.pages.is_some() { "pages" } else { name }, || {
            format!("it has {rows} members, and the batch has {batch}")
        })?;
        let room = entries.saturating_mul(tokens);
        require(members > 0 || batch == 0 || room == 0, name, || "it has no page".to_owned())?;
        require(room.max(members) <= MOST_TOKENS, name, || {
            format!("it has room for {room} keys in {members} parts, and 2²⁸ is the most")
        })?;
        Ok(room)
    }
}

impl<'a> Call<'a> {
    pub fn new(settings: &Settings<'a>, inputs @ [q, k, v]: [Operand<'a>; 3]) -> Result<Self> {
        let ([batch, heads, queries, head_size, ..], [members, kv_heads, tokens, ..]) =
            (q.shape, k.shape);
        require(q.element != ElementType::F64, "q", || {
            "it is f64, and not f16, bf16 or f32".to_owned()
        })?;
        k.shaped("k", &[members, kv_heads, tokens, head_size])?;
        v.shaped("v", &[members, kv_heads, tokens, v.shape[3]])?;
        for (name, size) in [("q", head_size), ("v", v.shape[3])] {
            require((1..=LARGEST_HEAD).contains(&size), name, || {
                format!("its heads have {size} elements, and 1 to {LARGEST_HEAD} are possible")
            })?;
        }
        require(heads > 0 && kv_heads > 0 && heads.is_multiple_of(kv_heads), "k", || {
            format!("its {kv_heads} heads do not divide the {heads} of q")
        })?;
        let keys = settings.room(batch, ("k", &k))?;
        let (rows, all_keys) =
            (batch.max(1) * heads * queries.max(1), (batch * kv_heads).saturating_mul(keys));
        require(rows <= MOST_TOKENS, "q", || {
            format!("it has {rows} heads in all, and 2²⁸ is the most")
        })?;
        require(all_keys <= 1 << 31, "k", || {
            format!("it has {all_keys} heads in all, and 2³¹ is the most")
        })?;
        let scale = settings.scale.unwrap_or(1.0 / (head_size as f64).sqrt()) as f32;
        require(scale.is_finite(), "scale", || format!("it is {scale}"))?;
        require(settings.window != Some(0), "window", || "it has no keys".to_owned())?;
        let mask = settings
            .mask
            .map(|mask| broadcast("mask", mask, &[batch, heads, queries, keys]))
            .transpose()?;

        let address = |lengths: Option<Slice<'_, u32>>| {
            lengths.map_or(DevicePtr::NULL, |it| it.access().address())
        };
        let problem = Problem {
            q: Heads::of(&q),
            k: Heads::of(&k),
            v: Heads::of(&v),
            mask: mask.as_ref().map_or(Heads::NONE, Heads::of),
            query_lengths: address(settings.query_lengths),
            key_lengths: address(settings.key_lengths),
            pages: settings.pages.map_or(DevicePtr::NULL, |table| table.access().address()),
            page_strides: settings.pages.map_or([0; 2], |table| table.strides()),
            batch: batch as u32,
            kv_heads: kv_heads as u32,
            queries: queries as u32,
            keys: keys as u32,
            head_size: head_size as u32,
            value_size: v.shape[3] as u32,
            page_count: members as u32,
            window: settings.window.unwrap_or(usize::MAX).min(MOST_TOKENS) as u32,
            group: Divisor::new(heads / kv_heads),
            page_size: Divisor::new(tokens),
            is_causal: settings.is_causal.into(),
            scale,
        };
        let mut accesses = SmallVec::from_iter(inputs.iter().chain(&mask).map(|tensor| tensor.at));
        accesses.extend(
            settings.query_lengths.into_iter().chain(settings.key_lengths).map(|it| it.access()),
        );
        accesses.extend(settings.pages.map(|table| table.access()));
        Ok(Self { element: q.element, problem, accesses, inputs })
    }

    fn take(&mut self, name: &'static str, tensor: Operand<'a>, shape: &[usize]) -> Result<Heads> {
        self.accesses.push(tensor.at);
        Ok(Heads::of(&tensor.shaped(name, shape)?))
    }

    fn result_shape(&self) -> [usize; 4] {
        let [batch, heads, queries, ..] = self.inputs[0].shape;
        [batch, heads, queries, self.problem.value_size as usize]
    }

    pub fn forward(&mut self, o: Operand<'a>, log_sums: Option<Operand<'a>>) -> Result<Forward> {
        let shape = self.result_shape();
        Ok(Forward {
            problem: self.problem,
            o: self.take("o", o, &shape)?,
            log_sums: log_sums
                .map_or(Ok(Heads::NONE), |it| self.take("log_sums", it, &shape[..3]))?,
            split_outputs: DevicePtr::NULL,
            split_log_sums: DevicePtr::NULL,
            splits: 1,
            tiles: 0,
        })
    }

    pub fn backward(
        &mut self,
        [o, d_o, log_sums]: [Operand<'a>; 3],
        [dq, dk, dv]: [Operand<'a>; 3],
    ) -> Result<Backward> {
        require(self.problem.pages == DevicePtr::NULL, "pages", || {
            "gradients need the keys in one piece".to_owned()
        })?;
        let (shape, [q, k, v]) = (self.result_shape(), self.inputs);
        Ok(Backward {
            problem: self.problem,
            o: self.take("outcome.o", o, &shape)?,
            d_o: self.take("d_o", d_o, &shape)?,
            log_sums: self.take("outcome.log_sums", log_sums, &shape[..3])?,
            dq: self.take("gradients.q", dq, q.shape())?,
            dk: self.take("gradients.k", dk, k.shape())?,
            dv: self.take("gradients.v", dv, v.shape())?,
            totals: DevicePtr::NULL,
            tiles: 0,
        })
    }
}
