//! From parsed text to a kernel: expands macros, and finds variables, each instruction's inames and its dependencies.

use super::bounds::{self, Bound, implied};
use super::parse::{self, Declaration, MOST_HEIGHT, Parsed, height};
use super::reductions::{as_reduction, reduction_named};
use super::text::{Span, choices};
use super::{Iname, Instruction, Kernel, KernelText, Names, Role, Variable};
use crate::is_arithmetic;
use crate::nest::operand_of_update;
use indexmap::IndexMap;
use offlow_core::expr::{BinaryOp, Function, typing};
use offlow_core::{Diagnostic, Expr, Fault, Name, Result, Scalar};
use std::collections::{BTreeMap, BTreeSet};

const MOST_INAMES: usize = 64;
/// The parts of one instruction, once its macros are expanded.
const MOST_PARTS: usize = 20_000;

impl Kernel {
    /// As [`make_kernel`](super::make_kernel), with a name, declarations and assumptions.
    pub fn new(text: KernelText<'_>) -> Result<Self> {
        let name = text.name.unwrap_or("kernel");
        if !crate::is_identifier(name) {
            return Err(Diagnostic::new(Fault::Option, format!("`{name}` cannot be the name of a kernel")));
        }
        let (mut parsed, origin) = (Parsed::default(), text.origin.unwrap_or("instructions"));
        for (origin, text) in
            [("domain", text.domain), ("declarations", text.declarations), (origin, text.instructions)]
        {
            parsed.add(origin, text)?;
        }
        if let Some((_, span)) = parsed.inames.get_index(MOST_INAMES) {
            return Err(span.fault(Fault::Unsupported, format!("a kernel has at most {MOST_INAMES} inames")));
        }
        if !parsed.instructions.iter().any(|instruction| instruction.assignment().is_some()) {
            return Err(Span::whole(origin, text.instructions).invalid("the kernel assigns nothing"));
        }
        let iname = |(name, span): (&Name, &Span)| (name.clone(), Iname::serial(span));
        let (domain, assumptions, variables, priorities, reduced_axes, schedule) = Default::default();
        let (inames, instructions) =
            (parsed.inames.iter().map(iname).collect(), std::mem::take(&mut parsed.instructions));
        let mut kernel = Self {
            name: name.into(),
            inames,
            domain,
            assumptions,
            instructions,
            variables,
            priorities,
            reduced_axes,
            schedule,
        };
        for (comparison, span) in &parsed.domain {
            kernel.domain.extend(constraint(comparison, span)?);
        }
        for at in 0..kernel.instructions.len() {
            kernel.instructions[at] = kernel.resolved(&kernel.instructions[at], &parsed)?;
        }
        kernel.find_variables(&parsed)?;
        kernel = kernel.assume(text.assumptions)?;
        kernel.inherit_inames();
        kernel.find_dependencies()?;
        kernel.infer_shapes(&parsed.declarations)?;
        Ok(kernel)
    }

    /// A promise about the parameters, such as `n mod 128 = 0 and n >= 1`. It removes guards, and is not checked.
    pub fn assume(&self, assumptions: &str) -> Result<Self> {
        let mut kernel = self.edited();
        for (comparison, span) in parse::constraints("assumptions", assumptions)? {
            let stated = constraint(&comparison, &span)?;
            if let Some(name) = stated.iter().flat_map(bounds::names).find(|name| !self.is_parameter(name)) {
                return Err(span
                    .word(name)
                    .invalid(format!("`{name}` is not a parameter"))
                    .help(self.parameter_choices(name)));
            }
            kernel.assumptions.extend(stated);
            if !bounds::may_hold(&kernel.assumptions) {
                return Err(span.invalid("the assumptions contradict each other"));
            }
        }
        Ok(kernel)
    }

    pub(super) fn parameter_choices(&self, wanted: &str) -> String {
        choices("parameters", wanted, self.variables.keys().filter(|name| self.is_parameter(name)))
    }

    /// With its macros expanded, its calls known, and the inames that it names.
    fn resolved(&self, instruction: &Instruction, parsed: &Parsed) -> Result<Instruction> {
        let (mut resolved, span) = (instruction.clone(), &instruction.span);
        if let Some(unknown) = instruction.inames.iter().find(|name| !self.inames.contains_key(*name)) {
            return Err(span
                .word(unknown)
                .invalid(format!("there is no iname `{unknown}`"))
                .help(self.iname_choices(unknown)));
        }
        let mut outer = &instruction.inames | &self.inames_in(instruction.assignment().map(|(target, _)| target));
        let mut budget = MOST_PARTS;
        for expr in resolved.exprs_mut() {
            *expr = expanded(expr, &parsed.macros, (0, &mut budget), span)?;
            resolve_calls(expr, &|name| self.inames.contains_key(name) && !outer.contains(name), span)?;
        }
        resolved.exprs().for_each(|expr| self.free_inames(expr, &Names::new(), &mut outer));
        resolved.inames = outer;
        let is_update = |(target, value)| operand_of_update(target, value).is_some();
        if resolved.is_atomic && !resolved.assignment().is_some_and(is_update) {
            let fault = span.fault(Fault::Unsupported, "this instruction cannot be atomic");
            return Err(
                fault.help("an atomic update adds or multiplies into its target, takes an extremum, or combines bits")
            );
        }
        let mut fault = None;
        for expr in resolved.exprs() {
            expr.walk(&mut |part| {
                let Some((_, inames, body)) = as_reduction(part) else { return };
                let mut inner = Names::new();
                body.walk(&mut |part| inner.extend(as_reduction(part).into_iter().flat_map(|(_, inames, _)| inames)));
                if let Some(name) = inames.iter().find(|name| resolved.inames.contains(*name) || inner.contains(*name))
                {
                    fault = Some(
                        span.word(name).invalid(format!("`{name}` is reduced over, and is also in use around that")),
                    );
                }
                if resolved.assignment().is_none_or(|(_, value)| !std::ptr::eq(value, expr)) {
                    fault = Some(
                        span.fault(Fault::Unsupported, "a reduction may only stand on the right of an assignment"),
                    );
                }
            });
        }
        fault.map_or(Ok(resolved), Err)
    }

    fn free_inames(&self, expr: &Expr, reduced: &Names, free: &mut Names) {
        match as_reduction(expr) {
            Some((_, inames, body)) => self.free_inames(body, &(reduced | &inames), free),
            None => {
                free.extend(
                    expr.as_name().filter(|name| self.inames.contains_key(*name) && !reduced.contains(*name)).cloned(),
                );
                expr.children().into_iter().for_each(|child| self.free_inames(child, reduced, free));
            }
        }
    }

    fn find_variables(&mut self, parsed: &Parsed) -> Result<()> {
        let mut uses = BTreeMap::<Name, (usize, Span)>::new();
        let mut parameters = BTreeMap::new();
        for instruction in &self.instructions {
            let named: Names = instruction.exprs().flat_map(Expr::names).cloned().collect();
            for access in self.accesses(instruction).into_iter().filter(|access| named.contains(&access.variable)) {
                let (name, rank, span) =
                    (&access.variable, access.subscripts.len(), instruction.span.word(&access.variable));
                let (known, first) = uses.entry(name.clone()).or_insert((rank, span.clone()));
                if *known != rank {
                    return Err(span.invalid(format!(
                        "`{name}` has {known} subscripts in one place and {rank} in another{}",
                        first.excerpt()
                    )));
                }
                let indices = access.subscripts.iter().filter(|subscript| is_arithmetic(subscript, &|_| true));
                parameters
                    .extend(indices.flat_map(Expr::names).map(|name| (name.clone(), instruction.span.word(name))));
            }
            let is_misused = |name: &&Name| {
                self.inames.contains_key(*name) && (uses.contains_key(*name) || instruction.written() == Some(name))
            };
            if let Some(name) = named.iter().find(is_misused) {
                return Err(instruction
                    .span
                    .word(name)
                    .invalid(format!("`{name}` is an iname, so it cannot be assigned to or subscripted")));
            }
        }
        let shapes =
            parsed.declarations.values().flat_map(|it| it.shape.iter().flatten().map(|extent| (extent, &it.span)));
        for (expr, span) in parsed.domain.iter().map(|(comparison, span)| (comparison, span)).chain(shapes) {
            parameters.extend(expr.names().into_iter().map(|name| (name.clone(), span.word(name))));
        }
        parameters.retain(|name, _| !self.inames.contains_key(name));
        for (name, span) in &parameters {
            uses.entry(name.clone()).or_insert((0, span.clone()));
        }
        if let Some((name, declared)) = parsed.declarations.iter().find(|(name, _)| !uses.contains_key(*name)) {
            return Err(declared.span.invalid(format!("the kernel has no variable `{name}`")).help(choices(
                "variables",
                name,
                uses.keys(),
            )));
        }
        let written: BTreeSet<_> = self.instructions.iter().filter_map(Instruction::written).collect();
        for (name, (rank, span)) in uses {
            let (declared, is_index) = (parsed.declarations.get(&name), parameters.contains_key(&name));
            let is_array = rank > 0 || written.contains(&name) || declared.is_some_and(|it| it.shape.is_some());
            let (role, dtype) = match declared.and_then(|declared| declared.dtype) {
                dtype if declared.is_some_and(|declared| declared.is_temporary) => (Role::Temporary(None), dtype),
                dtype if is_index && !is_array => (Role::Parameter, dtype.or(Some(Scalar::I32))),
                dtype => (if is_array { Role::Array } else { Role::Value }, dtype),
            };
            if is_index && (rank > 0 || role == Role::Array || dtype.is_some_and(|dtype| !dtype.is_integer())) {
                return Err(parameters[&name]
                    .invalid(format!("`{name}` must be an integer parameter or temporary to stand here")));
            }
            if let Some(Declaration { shape: Some(shape), span, .. }) =
                declared.filter(|it| it.shape.as_ref().is_some_and(|it| it.len() != rank))
            {
                return Err(
                    span.invalid(format!("`{name}` is declared with {} axes, but has {rank} subscripts", shape.len()))
                );
            }
            self.variables
                .insert(name, Variable { role, dtype, is_weak: false, shape: vec![Expr::Int(0); rank], span });
        }
        Ok(())
    }

    /// An instruction that reads a temporary runs in the loops that give it its values.
    fn inherit_inames(&mut self) {
        let reads: Vec<_> = self.instructions.iter().map(|instruction| self.accesses(instruction)).collect();
        let mut is_growing = true;
        while std::mem::take(&mut is_growing) {
            let mut shared = BTreeMap::<Name, Names>::new();
            for (at, accesses) in reads.iter().enumerate() {
                for write in
                    accesses.iter().filter(|access| access.is_write && self.variables[&access.variable].is_temporary())
                {
                    let own = &self.instructions[at].inames - &self.inames_in(&write.subscripts);
                    shared.entry(write.variable.clone()).and_modify(|inames| *inames = &*inames & &own).or_insert(own);
                }
            }
            for (instruction, accesses) in self.instructions.iter_mut().zip(&reads) {
                let reduced: Names = accesses.iter().flat_map(|access| &access.inames - &instruction.inames).collect();
                for inames in accesses.iter().filter(|it| !it.is_write).filter_map(|it| shared.get(&it.variable)) {
                    (inames - &reduced).into_iter().for_each(|iname| is_growing |= instruction.inames.insert(iname));
                }
            }
        }
    }

    /// Resolves the patterns, and has a reader wait for a variable's only writer unless that is told to wait for it.
    fn find_dependencies(&mut self) -> Result<()> {
        let mut ids = Names::new();
        if let Some(again) = self.instructions.iter().find(|it| !it.id.is_empty() && !ids.insert(it.id.clone())) {
            return Err(again.span.word(&again.id).invalid(format!("two instructions have the id `{}`", again.id)));
        }
        let mut unused = (0..).map(|number| Name::from(format!("insn_{number}"))).filter(|id| !ids.contains(id));
        let mut is_final = vec![];
        for instruction in &mut self.instructions {
            if instruction.id.is_empty() {
                instruction.id = unused.next().unwrap_or_default();
            }
            is_final.push(instruction.dependencies.remove("*"));
            for pattern in std::mem::take(&mut instruction.dependencies) {
                let matches = |id: &&Name| {
                    pattern
                        .strip_suffix('*')
                        .map_or(**id == pattern, |start| id.starts_with(start) && **id != instruction.id)
                };
                if !ids.iter().any(|id| matches(&id)) {
                    let fault =
                        instruction.span.word(&pattern).invalid(format!("no instruction has the id `{pattern}`"));
                    return Err(fault.help(choices("ids", &pattern, &ids)));
                }
                instruction.dependencies.extend(ids.iter().filter(matches).cloned());
            }
        }
        let (stated, mut writers) = (self.ancestors()?, BTreeMap::<Name, Vec<usize>>::new());
        for (at, instruction) in self.instructions.iter().enumerate() {
            instruction.written().into_iter().for_each(|name| writers.entry(name.clone()).or_default().push(at));
        }
        for at in (0..self.instructions.len()).filter(|&at| !is_final[at]) {
            for access in self.accesses(&self.instructions[at]) {
                if let Some(&[writer]) = writers.get(&access.variable).map(Vec::as_slice)
                    && writer != at
                    && !stated[writer].contains(&at)
                {
                    let id = self.instructions[writer].id.clone();
                    self.instructions[at].dependencies.insert(id);
                }
            }
        }
        Ok(())
    }
}

fn constraint(comparison: &Expr, span: &Span) -> Result<Vec<Bound>> {
    let mut comparison = comparison.clone();
    resolve_calls(&mut comparison, &|_| false, span)?;
    let bounds = implied(&comparison, true, &|side| is_arithmetic(side, &|_| true));
    let refusal = || {
        span.invalid("a bound is integer arithmetic on names").help("read an array's element into a temporary first")
    };
    if bounds.is_empty() { Err(refusal()) } else { Ok(bounds) }
}

type Macros = IndexMap<Name, (Vec<Name>, Expr)>;

fn expanded(expr: &Expr, macros: &Macros, (depth, budget): (usize, &mut usize), span: &Span) -> Result<Expr> {
    let too_large =
        || span.invalid("this instruction is too large once its macros are expanded, or a macro uses itself");
    *budget = budget.checked_sub(1).filter(|_| depth <= MOST_HEIGHT + 1).ok_or_else(too_large)?;
    let (name, arguments) = match expr {
        Expr::Call(Function::Other(name), arguments) => (Some(name), &arguments[..]),
        _ => (expr.as_name(), &[][..]),
    };
    let Some((name, (parameters, body))) = name.and_then(|name| macros.get_key_value(name)) else {
        let mut copy = expr.clone();
        let children = copy.children_mut().into_iter().skip(usize::from(matches!(expr, Expr::Index(..))));
        for child in children {
            *child = expanded(child, macros, (depth + 1, budget), span)?;
        }
        return Ok(copy);
    };
    if parameters.len() != arguments.len() {
        return Err(span.word(name).invalid(format!("the macro `{name}` takes {} arguments", parameters.len())));
    }
    let (mut body, mut size, mut is_indexed) = (body.clone(), 0, false);
    let argument = |name: &Name| parameters.iter().position(|own| own == name).map(|at| &arguments[at]);
    body.walk(&mut |part| part.as_name().and_then(argument).into_iter().for_each(|it| it.walk(&mut |_| size += 1)));
    *budget = budget.checked_sub(size).ok_or_else(too_large)?;
    body.substitute(&|name| argument(name).cloned());
    body.walk(&mut |part| is_indexed |= matches!(part, Expr::Index(base, _) if base.as_name().is_none()));
    if is_indexed {
        return Err(span.word(name).invalid(format!("the macro `{name}` subscripts an argument that is not an array")));
    }
    if height(&body) > MOST_HEIGHT { Err(too_large()) } else { expanded(&body, macros, (depth + 1, budget), span) }
}

/// Afterwards the only calls by name are reductions.
fn resolve_calls(expr: &mut Expr, may_reduce: &dyn Fn(&Name) -> bool, span: &Span) -> Result<()> {
    expr.children_mut().into_iter().try_for_each(|child| resolve_calls(child, may_reduce, span))?;
    let Expr::Call(Function::Other(name), arguments) = expr else { return Ok(()) };
    let fault = |message: &str| Err(span.word(name).invalid(format!("`{name}` {message}")));
    let reduces = arguments.split_last().is_some_and(|(body, inames)| {
        let is_used = |iname: &Name| !matches!(&**name, "min" | "max") || body.names().contains(iname);
        !inames.is_empty()
            && inames.iter().all(|it| it.as_name().is_some_and(|iname| may_reduce(iname) && is_used(iname)))
    });
    *expr = match (name.as_str(), &arguments[..]) {
        _ if reduces && reduction_named(name).is_some() => return Ok(()),
        ("min", [a, b]) => Expr::binary(BinaryOp::Min, a.clone(), b.clone()),
        ("max", [a, b]) => Expr::binary(BinaryOp::Max, a.clone(), b.clone()),
        ("pow", [a, b]) => Expr::binary(BinaryOp::Pow, a.clone(), b.clone()),
        _ if reduction_named(name).is_some() => {
            return fault("takes inames that are not in use around it, and then a value");
        }
        (_, [value]) if let Ok(dtype) = name.parse() => value.clone().cast(dtype),
        _ => match if name == "fabs" { Ok(Function::Abs) } else { name.parse() } {
            Ok(Function::Other(_)) | Err(_) => return fault("is not a function, a macro or a reduction"),
            Ok(function) if typing::call(&function, &vec![Scalar::F64; arguments.len()]).is_none() => {
                return fault(&format!("does not take {} arguments", arguments.len()));
            }
            Ok(function) => Expr::Call(function, arguments.clone()),
        },
    };
    Ok(())
}
