//! What a user can ask of offload.

use crate::Validation;
use offlow_core::Name;

#[derive(Clone, Debug, PartialEq)]
pub struct OffloadOptions {
    /// Labels or guids of maps and library nodes that stay on the host.
    pub host_maps: Vec<Name>,
    /// Containers whose home is the host, along with the work that writes them.
    pub host_data: Vec<Name>,
    /// Arguments that the caller holds on the device.
    pub device_data: Vec<Name>,
    /// The caller holds every array on the device, bar those in `host_data`.
    pub device_args: bool,
    /// Arguments that are not copied to the device on entry.
    pub exclude_copyin: Vec<Name>,
    /// Arguments that are not copied back on exit.
    pub exclude_copyout: Vec<Name>,
    pub simplify: bool,
    /// Transients inside kernels get `Register` storage, not `Default`.
    pub register_transients: bool,
    /// Maps and library nodes inside kernels get the `Sequential` schedule, not `Default`.
    pub sequential_innermaps: bool,
    /// What cannot be understood stays on the host with a warning, and is no error.
    pub permissive: bool,
    /// The block size of each new kernel that has none.
    pub block_size: Option<[u32; 3]>,
    pub validation: Validation,
}

impl Default for OffloadOptions {
    fn default() -> Self {
        Self {
            host_maps: vec![],
            host_data: vec![],
            device_data: vec![],
            device_args: false,
            exclude_copyin: vec![],
            exclude_copyout: vec![],
            simplify: true,
            register_transients: true,
            sequential_innermaps: true,
            permissive: false,
            block_size: None,
            validation: Validation::default(),
        }
    }
}
