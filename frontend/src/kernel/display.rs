//! A kernel, for people to read.

use super::bounds::{Bound, condition, essential};
use super::hardware::Grid;
use super::schedule::{Step, between};
use super::{Action, Argument, Home, Instruction, Kernel, Names, Tag};
use offlow_core::{Expr, Scalar};
use std::fmt::{self, Display, Formatter};

fn joined(items: impl IntoIterator<Item = impl Display>, separator: &str) -> String {
    items.into_iter().map(|item| item.to_string()).collect::<Vec<_>>().join(separator)
}

fn form(dtype: Option<Scalar>, shape: Option<&[Expr]>) -> String {
    let dtype = dtype.map_or("type unknown".into(), |dtype| dtype.to_string());
    shape.map_or(dtype.clone(), |shape| format!("{dtype}, shape ({})", joined(shape, ", ")))
}

impl Display for Argument {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let directions = [(self.is_input, "in"), (self.is_output, "out")].into_iter().filter(|(holds, _)| *holds);
        write!(
            f,
            "{}: {}, {}",
            self.name,
            form(self.dtype, self.shape.as_deref()),
            joined(directions.map(|(_, it)| it), "/")
        )
    }
}

impl Display for Grid {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match (&self.blocks[..], &self.threads[..]) {
            ([], []) => write!(f, "one thread"),
            (blocks, threads) => {
                let or_one = |sizes: String| if sizes.is_empty() { "1".into() } else { sizes };
                write!(f, "grid ({}), block ({})", or_one(joined(blocks, ", ")), or_one(joined(threads, ", ")))
            }
        }
    }
}

impl Instruction {
    fn statement(&self) -> String {
        let action = match &self.action {
            Action::Assign { target, value } => {
                format!("{}{target} = {value}", if self.is_atomic { "atomic " } else { "" })
            }
            Action::Barrier => "... gbarrier".into(),
            Action::Nothing => "... nop".into(),
        };
        if self.conditions.is_empty() { action } else { format!("if {}: {action}", joined(&self.conditions, ", ")) }
    }
}

impl Kernel {
    fn host_lines(&self, steps: &[Step], outer: &Names) -> Vec<String> {
        let of = |run: &[Step]| match run {
            [Step::Loop(iname, body)] if run[0].holds(&Step::GridBarrier) => {
                under(format!("for {iname}"), self.host_lines(body, &(outer | &[iname.clone()].into())))
            }
            _ => {
                let grid = self.axes(&self.instructions_of(run), outer).map(|axes| Grid::of(&axes).to_string());
                under(format!("launch {}", grid.unwrap_or_default()), self.device_lines(run))
            }
        };
        between(steps, &Step::GridBarrier).flat_map(of).collect()
    }

    fn device_lines(&self, steps: &[Step]) -> Vec<String> {
        let of = |step: &Step| match step {
            Step::Run(at) => {
                vec![format!("{}  {{id={}}}", self.instructions[*at].statement(), self.instructions[*at].id)]
            }
            Step::Loop(iname, body) => under(format!("for {iname}"), self.device_lines(body)),
            Step::BlockBarrier | Step::GridBarrier => vec!["... lbarrier".into()],
        };
        steps.iter().flat_map(of).collect()
    }
}

fn under(head: String, lines: Vec<String>) -> Vec<String> {
    [head].into_iter().chain(lines.into_iter().map(|line| format!("  {line}"))).collect()
}

impl Display for Kernel {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let conditions = |bounds: &[Bound]| joined(bounds.iter().map(condition), " and ");
        let domain = if super::bounds::may_hold(&self.domain) {
            essential(self.domain.clone(), &[])
        } else {
            self.domain.clone()
        };
        let tags = self.inames().filter(|(_, tag)| *tag != Tag::Serial).map(|(name, tag)| format!("{name}: {tag}"));
        let temporaries = self.variables.iter().filter(|(_, it)| it.is_temporary()).map(|(name, it)| {
            let home = match self.home(name) {
                Home::Thread => "private",
                Home::Block => "shared",
                Home::Global => "global",
            };
            format!("{name}: {}, {home}", form(it.dtype, Some(&it.shape[..]).filter(|shape| !shape.is_empty())))
        });
        let instructions = self.instructions.iter().map(|it| {
            let lists =
                [("inames", &it.inames), ("dep", &it.dependencies)].into_iter().filter(|(_, names)| !names.is_empty());
            let lists: String = lists.map(|(key, names)| format!(", {key}={}", joined(names, ":"))).collect();
            format!("{}  {{id={}{lists}}}", it.statement(), it.id)
        });
        let sections = [
            ("arguments", self.arguments().iter().map(Argument::to_string).collect()),
            ("domain", vec![format!("{{[{}]: {}}}", joined(self.inames.keys(), ", "), conditions(&domain))]),
            ("assumptions", self.assumptions.iter().map(|bound| condition(bound).to_string()).collect()),
            ("tags", tags.collect()),
            ("loop priority", Vec::from_iter((!self.priorities.is_empty()).then(|| joined(&self.priorities, ", ")))),
            ("temporaries", temporaries.collect()),
            ("instructions", instructions.collect()),
            ("schedule", self.host_lines(self.schedule.as_deref().unwrap_or_default(), &Names::new())),
        ];
        let sections = sections.into_iter().filter(|(_, lines)| !lines.is_empty());
        write!(
            f,
            "kernel {}\n{}",
            self.name,
            joined(sections.flat_map(|(title, lines)| under(title.into(), lines)), "\n")
        )
    }
}
