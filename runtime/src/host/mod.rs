//! The host as a processor.

pub(crate) mod blas;
pub(crate) mod multiply;
pub(crate) mod openmp;

use crate::processor::Processor;
use crate::system::{Address, readable_bytes, run_fault};
use offlow_core::Result;
use std::alloc::Layout;
use std::io::BufRead;

const ALIGNMENT: usize = 256;
/// From this size, memory is worth mapping in huge pages.
const HUGE_BYTES: usize = 4 << 20;

pub(crate) struct Cpu;

/// The name of the host's processor.
pub fn processor_name() -> String {
    processor_field("model name").unwrap_or_else(|| format!("{} CPU", std::env::consts::ARCH))
}

pub(crate) fn processor_field(field: &str) -> Option<String> {
    let lines = std::io::BufReader::new(std::fs::File::open("/proc/cpuinfo").ok()?).lines().map_while(Result::ok);
    // The first core stands for all.
    lines.take_while(|line| !line.is_empty()).find_map(|line| {
        line.split_once(':').filter(|(key, _)| key.trim() == field).map(|(_, value)| value.trim().to_string())
    })
}

impl Processor for Cpu {
    fn allocate(&mut self, bytes: usize) -> Result<Address> {
        let layout = Layout::from_size_align(bytes.max(1), ALIGNMENT);
        // SAFETY: the size is not zero.
        let address = layout.map_or(0, |layout| unsafe { std::alloc::alloc(layout) } as Address);
        if address == 0 {
            return Err(run_fault(format!(
                "the host is out of memory: {} more were needed",
                readable_bytes(bytes as u64)
            )));
        }
        #[cfg(target_os = "linux")]
        if bytes >= HUGE_BYTES {
            // SAFETY: it is advice about pages of this allocation, and changes no contents.
            unsafe {
                let start = address.next_multiple_of(libc::sysconf(libc::_SC_PAGESIZE) as usize);
                libc::madvise(start as _, bytes - (start - address), libc::MADV_HUGEPAGE);
            }
        }
        Ok(address)
    }

    unsafe fn free(&mut self, address: Address, bytes: usize) {
        // SAFETY: this is the layout that it was allocated with.
        unsafe { std::alloc::dealloc(address as _, Layout::from_size_align_unchecked(bytes.max(1), ALIGNMENT)) }
    }

    unsafe fn zero(&mut self, address: Address, bytes: usize) -> Result<()> {
        // SAFETY: the caller vouches for the range.
        unsafe { std::ptr::write_bytes(address as *mut u8, 0, bytes) };
        Ok(())
    }
}
