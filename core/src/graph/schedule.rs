//! Where a map, a consume scope or a library node runs, by DaCe's names.

use crate::Name;

#[derive(Clone, Debug, Default, PartialEq, Eq, strum::Display, strum::EnumString)]
pub enum Schedule {
    #[default]
    Default,
    Sequential,
    #[strum(to_string = "CPU_Multicore")]
    CpuMulticore,
    #[strum(to_string = "CPU_Persistent")]
    CpuPersistent,
    #[strum(to_string = "GPU_Device", serialize = "GPU_Default")]
    GpuDevice,
    #[strum(to_string = "GPU_ThreadBlock")]
    GpuThreadBlock,
    #[strum(to_string = "GPU_ThreadBlock_Dynamic")]
    GpuThreadBlockDynamic,
    #[strum(to_string = "GPU_Persistent")]
    GpuPersistent,
    #[strum(default)]
    Other(Name),
}
