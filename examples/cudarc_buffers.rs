//! Calls a graph on buffers of cudarc, which stay on the GPU: `cargo run -p offlow --example cudarc_buffers`.

use cudarc::driver::CudaContext;
use offlow::{ArrayRef, CompileOptions, Graph, Target};

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let graph = Graph::load("fixtures/cases/diffusion_2d/v2.sdfgz".as_ref())?;
    let mut diffuse = graph.function(&CompileOptions { target: Target::Cuda, ..CompileOptions::default() })?;

    let stream = CudaContext::new(0)?.default_stream();
    let hot_centre: Vec<f64> = (0..25).map(|cell| f64::from(cell == 12)).collect();
    let (mut u, mut v) = (stream.clone_htod(&hot_centre)?, stream.alloc_zeros::<f64>(25)?);
    diffuse.call([
        ("u", ArrayRef::cudarc_output(&mut u, &[5, 5]).into()),
        ("v", ArrayRef::cudarc_output(&mut v, &[5, 5]).into()),
        ("rate", 0.125.into()),
        ("STEPS", 1.into()),
    ])?;
    let copied = diffuse.report().map_or(0, |report| report.bytes_copied);
    println!("the centre is {}, and {copied} bytes were copied", stream.clone_dtoh(&u)?[12]);
    Ok(())
}
