//! The storage that follows from other storage: of views, of nested graphs' arguments, and of transients inside maps.

use crate::offload::kernels::has_device_schedule;
use crate::offload::pins::arguments;
use crate::offload::survey::viewed;
use offlow_core::allocation::Allocations;
use offlow_core::graph::{NodeKind, Schedule};
use offlow_core::sides::has_thread_block_maps;
use offlow_core::{Container, ContainerKind, Lifetime, Name, Result, Sdfg, Storage};

/// `private` is the storage for transients inside kernels.
pub(super) fn complete(sdfg: &mut Sdfg, in_kernel: bool, private: &Storage) -> Result<()> {
    let allocations = Allocations::of(sdfg);
    let (mut scoped, mut views, mut calls) = (vec![], vec![], vec![]);
    if in_kernel {
        scoped.extend(allocations.iter().map(|(name, _)| (name.clone(), true)));
    }
    for state in sdfg.body.states() {
        let scopes = state.scopes()?;
        let is_kernel = |id| state[id].schedule().is_some_and(Schedule::is_device);
        let on_device = |id| in_kernel || is_kernel(id) || scopes.ancestors(id).any(is_kernel);
        for (entry, names) in
            allocations.locals(state, &scopes).into_iter().filter_map(|(scope, names)| Some((scope?, names)))
        {
            let launches = || scopes.inside(entry).into_iter().any(|id| has_device_schedule(&state[id]));
            if on_device(entry) || !launches() {
                scoped.extend(names.into_iter().map(|name| (name, on_device(entry))));
            }
        }
        for (id, node) in state.nodes() {
            match &node.kind {
                NodeKind::Nested(_) => calls.push((arguments(sdfg, state, id), on_device(id))),
                NodeKind::Access(access) if sdfg.container(&access.data).is_some_and(Container::is_view) => {
                    views.extend(viewed(sdfg, state, id).map(|target| (access.data.clone(), target.clone())));
                }
                _ => {}
            }
        }
    }
    let has_blocks = has_thread_block_maps(sdfg);
    for (name, on_device) in scoped {
        let Some(container) = sdfg.containers.get_mut(&name) else { continue };
        let is_kept = matches!(container.lifetime, Lifetime::Global | Lifetime::Persistent | Lifetime::External);
        container.storage = match (on_device, container.storage.is_device()) {
            (false, true) => Storage::Default,
            (false, false) | (true, true) => continue,
            _ if matches!(container.kind, ContainerKind::Reference | ContainerKind::Stream { .. }) => continue,
            _ if is_kept => Storage::GpuGlobal,
            // Between thread-block maps `Default` means shared memory.
            _ if container.storage == Storage::Register || (container.storage == Storage::Default && has_blocks) => {
                continue;
            }
            _ => private.clone(),
        };
    }
    let storage_of = |sdfg: &Sdfg, name: &Name| sdfg.container(name).map(|container| container.storage.clone());
    for (view, target) in views {
        if let (Some(storage), Some(view)) = (storage_of(sdfg, &target), sdfg.containers.get_mut(&view)) {
            follow(view, storage);
        }
    }
    let resolve = |(passed, on_device): (Vec<(Name, Name)>, bool)| -> (Vec<_>, bool) {
        (passed.into_iter().filter_map(|(inner, outer)| Some((inner, storage_of(sdfg, &outer)?))).collect(), on_device)
    };
    let calls: Vec<_> = calls.into_iter().map(resolve).collect();
    for (nested, (passed, on_device)) in sdfg.nested_mut().zip(calls) {
        for (name, storage) in passed {
            nested.sdfg.containers.get_mut(&name).into_iter().for_each(|argument| follow(argument, storage.clone()));
        }
        complete(&mut nested.sdfg, on_device, private)?;
    }
    Ok(())
}

fn follow(alias: &mut Container, storage: Storage) {
    // An alias allocates nothing, and a register cannot outlive its scope.
    if storage == Storage::Register {
        alias.lifetime = Lifetime::Scope;
    }
    if alias.storage.is_device() || storage.is_device() || storage == Storage::Register {
        alias.storage = storage;
    }
}
