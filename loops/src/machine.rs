//! The GPU that a program is optimised for. Every size and price that depends on the card comes from here.
//!
//! Prices are in the unit of [`Cost`](crate::analysis::Cost): the time of one simple operation while the whole card is busy.

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Machine {
    pub multiprocessors: u32,
    /// Threads that run in step, and can exchange registers.
    pub warp: u32,
    /// The most threads that one multiprocessor holds at once.
    pub resident_threads: u32,
    /// Bytes of shared memory in one multiprocessor, and the most that one block may ask for.
    pub shared_in_multiprocessor: u32,
    pub shared_in_block: u32,
    /// Bytes of the cache that all multiprocessors share.
    pub cache_bytes: u64,
    /// What a copy reaches.
    pub bytes_per_microsecond: f64,
    /// Simple operations that one multiprocessor finishes in a microsecond.
    pub operations_per_microsecond: f64,
    /// How many simple operations one in double precision is worth.
    pub double_precision_cost: f64,
    pub launch_microseconds: f64,
    pub grid_barrier_microseconds: f64,
    pub block_barrier_microseconds: f64,
    /// Of one simple operation on a thread that runs alone, and so hides no latency.
    pub thread_microseconds: f64,
}

/// What a block may ask for on every card that offlow supports.
const PORTABLE_SHARED_BYTES: u32 = 64 << 10;
/// The shared memory that the driver keeps for each block.
const RESERVED_SHARED_BYTES: u32 = 1024;
/// A copy reaches this share of the bandwidth that the memory's clock and bus allow.
const SUSTAINED_SHARE: f64 = 0.835;

impl Machine {
    /// The one card that was measured. The others take its latencies, and the rest from their data sheets.
    pub const H100: Self = Self {
        multiprocessors: 132,
        warp: 32,
        resident_threads: 2048,
        shared_in_multiprocessor: 228 << 10,
        shared_in_block: 227 << 10,
        cache_bytes: 50 << 20,
        bytes_per_microsecond: 2.8e6,
        operations_per_microsecond: 14e6 / 132.0,
        double_precision_cost: 1.0,
        launch_microseconds: 4.0,
        grid_barrier_microseconds: 1.5,
        block_barrier_microseconds: 0.2,
        thread_microseconds: 0.002,
    };
    pub const T4: Self = Self::like_h100(40, 1024, 64, 4, 320.0, 32.0);
    pub const A100: Self = Self::like_h100(108, 2048, 164, 40, 2039.0, 2.0);
    pub const A10: Self = Self::like_h100(72, 1536, 100, 6, 600.0, 32.0);
    pub const L4: Self = Self::like_h100(58, 1536, 100, 48, 300.0, 32.0);
    pub const B200: Self = Self::like_h100(148, 2048, 228, 126, 8000.0, 1.0);
    pub const RTX_PRO_6000: Self = Self::like_h100(188, 1536, 100, 128, 1600.0, 32.0);

    /// The usual card of each architecture, by its number.
    const BY_ARCHITECTURE: [(u32, Self); 7] = [
        (75, Self::T4),
        (80, Self::A100),
        (86, Self::A10),
        (89, Self::L4),
        (90, Self::H100),
        (100, Self::B200),
        (120, Self::RTX_PRO_6000),
    ];

    const fn like_h100(
        multiprocessors: u32,
        resident_threads: u32,
        shared_kb: u32,
        cache_mb: u64,
        peak_gb_per_s: f64,
        double_precision_cost: f64,
    ) -> Self {
        Self {
            multiprocessors,
            resident_threads,
            shared_in_multiprocessor: shared_kb << 10,
            // From Ampere on, the driver keeps 1 kB of each block's for itself.
            shared_in_block: if shared_kb > 64 { shared_kb - 1 } else { shared_kb } << 10,
            cache_bytes: cache_mb << 20,
            bytes_per_microsecond: sustained(peak_gb_per_s),
            double_precision_cost,
            ..Self::H100
        }
    }

    /// For a name such as `sm_90`. An architecture that is not listed counts as the nearest one before it.
    pub fn of_architecture(name: &str) -> Option<Self> {
        let number: u32 = name.rsplit('_').next()?.trim_end_matches(char::is_alphabetic).parse().ok()?;
        let known = Self::BY_ARCHITECTURE.iter().rfind(|(own, _)| *own <= number);
        Some(known.map_or(Self::T4, |(_, machine)| *machine))
    }

    /// With the bandwidth of a card whose memory allows this much. Zero says nothing.
    #[must_use]
    pub fn with_peak_bandwidth(self, gb_per_s: f64) -> Self {
        if gb_per_s > 0.0 { Self { bytes_per_microsecond: sustained(gb_per_s), ..self } } else { self }
    }

    /// For code that is tuned for this card but must run on any.
    #[must_use]
    pub fn portable(self) -> Self {
        Self { shared_in_block: self.shared_in_block.min(PORTABLE_SHARED_BYTES), ..self }
    }

    /// A count for the whole card, given that for one multiprocessor.
    pub fn times(&self, for_each_multiprocessor: impl Into<f64>) -> f64 {
        for_each_multiprocessor.into() * f64::from(self.multiprocessors)
    }

    /// Whether one block can have tiles of this many bytes, with some room left for its collectives.
    pub fn has_room_for(&self, shared_bytes: i64) -> bool {
        shared_bytes < i64::from(self.shared_in_block - RESERVED_SHARED_BYTES)
    }

    /// How many blocks with this much shared memory fit a multiprocessor.
    pub fn blocks_with(&self, shared_bytes: u32) -> u32 {
        self.shared_in_multiprocessor / (shared_bytes + RESERVED_SHARED_BYTES)
    }

    pub fn microsecond(&self) -> f64 {
        self.times(self.operations_per_microsecond).round()
    }

    /// Of a byte to or from main memory.
    pub fn byte(&self) -> f64 {
        self.microsecond() / self.bytes_per_microsecond
    }

    pub fn launch(&self) -> f64 {
        self.launch_microseconds * self.microsecond()
    }

    pub fn grid_barrier(&self) -> f64 {
        self.grid_barrier_microseconds * self.microsecond()
    }
}

impl Default for Machine {
    fn default() -> Self {
        Self::H100
    }
}

/// In steps of 50 GB/s, so that cards of one kind get the same code whatever their exact clocks.
const fn sustained(peak_gb_per_s: f64) -> f64 {
    (peak_gb_per_s * SUSTAINED_SHARE / 50.0).round().max(1.0) * 50e3
}
