//! Calls a graph on buffers of cust, in cust's context: `cargo run -p offlow --features cust --example cust_buffers`.

use offlow::cust::memory::DeviceBuffer;
use offlow::{ArrayRef, CompileOptions, Graph, Target};

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let _context = offlow::cust::quick_init()?;
    let graph = Graph::load("fixtures/cases/diffusion_2d/v2.sdfgz".as_ref())?;
    let mut diffuse = graph.function(&CompileOptions { target: Target::Cuda, ..CompileOptions::default() })?;

    let hot_centre: Vec<f64> = (0..25).map(|cell| f64::from(cell == 12)).collect();
    let (mut u, mut v) = (DeviceBuffer::from_slice(&hot_centre)?, DeviceBuffer::from_slice(&[0.0_f64; 25])?);
    diffuse.call([
        ("u", ArrayRef::cust_output(&mut u, &[5, 5]).into()),
        ("v", ArrayRef::cust_output(&mut v, &[5, 5]).into()),
        ("rate", 0.125.into()),
        ("STEPS", 1.into()),
    ])?;
    let copied = diffuse.report().map_or(0, |report| report.bytes_copied);
    println!("the centre is {}, and {copied} bytes were copied", u.as_host_vec()?[12]);
    Ok(())
}
