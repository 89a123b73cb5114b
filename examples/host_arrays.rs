//! Loads a graph, offloads it, compiles it and calls it on two `Vec`s: `cargo run -p offlow --example host_arrays`.

use offlow::{ArrayRef, CompileOptions, Graph, OffloadOptions};

fn main() -> offlow::Result<()> {
    let mut graph = Graph::load("fixtures/cases/diffusion_2d/v2.sdfgz".as_ref())?;
    // Compiling offloads by itself. This is how to see what it decides, or to save the result.
    println!("{}", graph.offload(&OffloadOptions::default())?.explanation);
    let mut diffuse = graph.function(&CompileOptions::default())?;

    let (mut u, mut v) = (vec![0.0; 25], vec![0.0; 25]);
    u[12] = 1.0;
    diffuse.call([
        ("u", ArrayRef::output(&mut u, &[5, 5]).into()),
        ("v", ArrayRef::output(&mut v, &[5, 5]).into()),
        ("rate", 0.125.into()),
        ("STEPS", 1.into()),
    ])?;
    println!("the centre is {} on {}", u[12], diffuse.target());
    Ok(())
}
