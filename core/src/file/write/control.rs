//! Regions, their blocks and the jumps between them.

use super::{Attributes, Writer, code_block};
use crate::graph::{Arm, Block, BlockKind, Jump, Loop, LoopTest, Region};
use crate::{Expr, Name, Sdfg};
use serde_json::{Value, json};
use std::collections::HashMap;

impl Writer<'_> {
    /// Adds the blocks and jumps of a region to the element that owns it.
    pub(super) fn region(&mut self, region: &Region, sdfg: &Sdfg, element: &mut Value) {
        self.number_region(element);
        let positions: HashMap<_, usize> = region.blocks.node_ids().into_iter().zip(0..).collect();
        element["nodes"] = region.blocks.nodes().map(|(id, block)| self.block(block, positions[&id], sdfg)).collect();
        let edges = region.blocks.links().into_iter().map(|link| {
            let (src, dst) = (positions[&link.src].to_string(), positions[&link.dst].to_string());
            json!({"type": "Edge", "attributes": {"data": self.jump(link.edge)}, "src": src, "dst": dst})
        });
        element["edges"] = edges.collect();
        element["start_block"] = region.start.map(|start| positions[&start]).into();
    }

    fn number_region(&mut self, element: &mut Value) {
        element["cfg_list_id"] = self.regions.into();
        self.regions += 1;
    }

    fn jump(&self, jump: &Jump) -> Value {
        let values =
            jump.assignments.iter().map(|(name, value)| (name.to_string(), self.python.expression(value).into()));
        let attributes = Attributes::default()
            .optional("condition", (!jump.is_unconditional()).then(|| self.condition(&jump.condition)))
            .with("assignments", Value::Object(values.collect()))
            .with("guid", "");
        self.element("InterstateEdge", attributes, &jump.extra)
    }

    fn block(&mut self, block: &Block, position: usize, sdfg: &Sdfg) -> Value {
        let (kind, attributes) = match &block.kind {
            BlockKind::State(_) => ("SDFGState", Attributes::default()),
            BlockKind::Region(_) => ("ControlFlowRegion", Attributes::default()),
            BlockKind::Loop(repeated) => ("LoopRegion", self.repetition(repeated)),
            BlockKind::Branch(_) => ("ConditionalBlock", Attributes::default()),
            BlockKind::Break => ("BreakBlock", Attributes::default()),
            BlockKind::Continue => ("ContinueBlock", Attributes::default()),
            BlockKind::Return => ("ReturnBlock", Attributes::default()),
        };
        let mut element = self.element(kind, attributes.with("guid", &*block.guid), &block.extra);
        // Only a plain region keeps a type of its own, such as that of a call.
        if !matches!(block.kind, BlockKind::Region(_)) {
            element["type"] = kind.into();
        }
        (element["label"], element["id"]) = (block.label.as_str().into(), position.into());
        match &block.kind {
            BlockKind::State(state) => self.state(state, sdfg, &mut element),
            BlockKind::Region(region) => self.region(region, sdfg, &mut element),
            BlockKind::Loop(repeated) => self.region(&repeated.body, sdfg, &mut element),
            BlockKind::Branch(arms) => {
                self.number_region(&mut element);
                element["branches"] =
                    arms.iter().zip(0..).map(|(arm, position)| self.arm(arm, position, sdfg)).collect();
            }
            _ => (element["nodes"], element["edges"]) = (json!([]), json!([])),
        }
        element
    }

    fn arm(&mut self, arm: &Arm, position: usize, sdfg: &Sdfg) -> Value {
        let mut body = self.element("ControlFlowRegion", Attributes::default().with("guid", ""), &arm.extra);
        (body["label"], body["id"]) = (arm.label.as_str().into(), position.into());
        self.region(&arm.body, sdfg, &mut body);
        Value::Array(vec![arm.condition.as_ref().map(|condition| self.condition(condition)).into(), body])
    }

    fn repetition(&self, repeated: &Loop) -> Attributes {
        let statements =
            |all: &[(Name, Expr)]| (!all.is_empty()).then(|| code_block("Python", &self.python.assignments(all)));
        Attributes::default()
            .optional("loop_variable", repeated.variable.as_deref())
            .optional("init_statement", statements(&repeated.init))
            .with("loop_condition", self.condition(&repeated.condition))
            .optional("update_statement", statements(&repeated.update))
            .flag("inverted", repeated.test != LoopTest::First)
            .optional("update_before_condition", (repeated.test == LoopTest::BeforeUpdate).then_some(false))
    }
}
