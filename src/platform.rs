//! What the binary needs of the machine: its allocator, its instruction set and enough open files.

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use staffa_common::Result;

#[global_allocator]
static ALLOCATOR: tikv_jemallocator::Jemalloc = tikv_jemallocator::Jemalloc;

/// Read by jemalloc at start. Large buffers are kept for reuse like any others, since a query that faults in its hash
/// tables afresh loses a third of its time. A background thread gives back what then stays unused. Huge pages spare
/// a bulk load nine in ten of its page faults.
// SAFETY: jemalloc declares this symbol as a weak pointer to a C string, for programs to define.
#[unsafe(export_name = "_rjem_malloc_conf")]
static ALLOCATOR_OPTIONS: &u8 =
    &c"background_thread:true,narenas:2,oversize_threshold:0,tcache_max:65536,thp:always".to_bytes_with_nul()[0];

/// Names the missing instructions, where the first kernel would die of them.
pub fn check_processor() -> Result<()> {
    // `is_x86_feature_detected!` is constant for a feature that the build turns on.
    #[cfg(target_feature = "avx2")]
    {
        const AVX2_AND_BMI2: u32 = 1 << 5 | 1 << 8;
        if std::arch::x86_64::__cpuid_count(7, 0).ebx & AVX2_AND_BMI2 != AVX2_AND_BMI2 {
            return Err(staffa_common::Error::unsupported("a processor without AVX2 and BMI2 (x86-64-v3)"));
        }
    }
    Ok(())
}

/// The usual soft limit of 1,024 is less than a thousand connections and their segments need.
pub fn raise_open_file_limit() -> Result<()> {
    let maximum = getrlimit(Resource::Nofile).maximum;
    Ok(setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum }).map_err(std::io::Error::from)?)
}
