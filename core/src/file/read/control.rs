//! Regions, their blocks and the jumps between them.

use super::{Element, Json, Object, Reader, code_block, malformed, positioned};
use crate::expr::Statement;
use crate::graph::{Arm, Block, BlockKind, Jump, Loop, LoopTest, Region};
use crate::{Expr, Name, Result, Sdfg, parse};

impl<'a> Reader<'a> {
    /// `sdfg` is the graph so far: it has its containers, but no body.
    pub(super) fn region(&mut self, object: &mut Object<'a>, sdfg: &Sdfg) -> Result<Region> {
        let mut region = Region::default();
        let mut ids = vec![];
        for block in object.or_default("nodes", Json::list)? {
            ids.push(region.blocks.add_node(self.block(block, sdfg)?));
        }
        for edge in object.or_default("edges", Json::list)? {
            let mut edge = Element::new(edge)?;
            let src = edge.outer.need("src", |json| positioned(json, &ids))?;
            let dst = edge.outer.need("dst", |json| positioned(json, &ids))?;
            let jump = edge.attributes.or_default("data", |jump| self.jump(jump));
            let jump =
                jump.map_err(|fault| fault.within(region.blocks[src].label.clone(), &region.blocks[src].guid))?;
            region.blocks.add_edge(src, dst, jump);
        }
        let declared = object.read("start_block", Json::integer)?.or(object.read("start_state", Json::integer)?);
        let sources: Vec<_> = ids.iter().filter(|&&id| region.blocks.predecessors(id).next().is_none()).collect();
        region.start = match (sources.as_slice(), declared.and_then(|position: usize| ids.get(position))) {
            (&[only], _) | (_, Some(only)) => Some(*only),
            _ if ids.len() <= 1 => ids.first().copied(),
            _ => return Err(malformed("the file does not say which block runs first (`start_block`)")),
        };
        Ok(region)
    }

    fn jump(&mut self, json: Json<'a>) -> Result<Jump> {
        let mut element = Element::new(json)?;
        Ok(Jump {
            condition: element.attributes.read("condition", |json| self.condition(json))?.unwrap_or(Expr::Bool(true)),
            assignments: element.attributes.table("assignments", |_, value| self.python(value))?,
            extra: element.extra()?,
        })
    }

    fn condition(&self, json: Json<'a>) -> Result<Expr> {
        Ok(match code_block(json)?.1.trim() {
            "" | "1" => Expr::Bool(true),
            text => parse::expression_in(text, self.python_of())?,
        })
    }

    fn block(&mut self, json: Json<'a>, sdfg: &Sdfg) -> Result<Block> {
        let mut element = Element::new(json)?;
        let label = element.outer.or_default("label", Json::name)?;
        let guid = element.attributes.or_default("guid", Json::name)?;
        let kind = self.block_kind(&mut element, sdfg).map_err(|fault| fault.within(label.clone(), &guid))?;
        element.outer.discard(&["nodes", "edges", "start_block"]);
        Ok(Block { label, guid, kind, extra: element.extra()? })
    }

    fn block_kind(&mut self, element: &mut Element<'a>, sdfg: &Sdfg) -> Result<BlockKind> {
        Ok(match &*element.kind {
            "SDFGState" => BlockKind::State(self.state(&mut element.outer, sdfg)?),
            "LoopRegion" => BlockKind::Loop(self.repetition(element, sdfg)?),
            "ConditionalBlock" => {
                BlockKind::Branch(element.outer.need("branches", |arms| arms.each(|arm| self.arm(arm, sdfg)))?)
            }
            "BreakBlock" | "BreakState" => BlockKind::Break,
            "ContinueBlock" | "ContinueState" => BlockKind::Continue,
            "ReturnBlock" => BlockKind::Return,
            "ControlFlowRegion" => BlockKind::Region(self.region(&mut element.outer, sdfg)?),
            kind if kind.ends_with("Region") || kind == "UnstructuredControlFlow" => {
                element.keep_kind();
                BlockKind::Region(self.region(&mut element.outer, sdfg)?)
            }
            kind => return Err(malformed(format!("`{kind:.40}` is not a kind of control-flow block"))),
        })
    }

    fn arm(&mut self, json: Json<'a>, sdfg: &Sdfg) -> Result<Arm> {
        let [condition, body] = json.pair()?;
        let condition = if matches!(condition, Json::Null) { None } else { Some(self.condition(condition)?) };
        let mut element = Element::new(body)?;
        let label = element.outer.or_default("label", Json::name)?;
        let body = self.region(&mut element.outer, sdfg).map_err(|fault| fault.within(label.clone(), ""))?;
        Ok(Arm { condition, label, body, extra: element.extra()? })
    }

    fn repetition(&mut self, element: &mut Element<'a>, sdfg: &Sdfg) -> Result<Box<Loop>> {
        let mut body = self.region(&mut element.outer, sdfg)?;
        let attributes = &mut element.attributes;
        let ids = body.blocks.node_ids();
        for (key, kind) in [("break_states", BlockKind::Break), ("continue_states", BlockKind::Continue)] {
            for last in attributes.or_default(key, |states| states.each(|state| positioned(state, &ids)))? {
                let onward: Vec<_> = body.blocks.outgoing(last).iter().map(|link| link.id).collect();
                onward.into_iter().for_each(|jump| drop(body.blocks.remove_edge(jump)));
                let leave =
                    body.blocks.add_node(Block::new(format!("{}_{key}", body.blocks[last].label), kind.clone()));
                body.blocks.add_edge(last, leave, Jump::default());
            }
        }
        let inverted = attributes.or_default("inverted", Json::flag)?;
        let test = match attributes.read("update_before_condition", Json::flag)? {
            _ if !inverted => LoopTest::First,
            Some(false) => LoopTest::BeforeUpdate,
            _ => LoopTest::AfterUpdate,
        };
        Ok(Box::new(Loop {
            variable: attributes.read("loop_variable", Json::name)?.filter(|name| !name.is_empty()),
            init: attributes.or_default("init_statement", |json| self.assignments(json))?,
            condition: attributes.read("loop_condition", |json| self.condition(json))?.unwrap_or(Expr::Bool(true)),
            update: attributes.or_default("update_statement", |json| self.assignments(json))?,
            test,
            body,
        }))
    }

    fn assignments(&self, json: Json<'a>) -> Result<Vec<(Name, Expr)>> {
        let assignment = |statement| match statement {
            Statement::Assign { target: Expr::Name(name), value, .. } => Ok((name, value)),
            _ => Err(malformed("a loop's statements may only assign to symbols")),
        };
        parse::statements_in(&code_block(json)?.1, self.python_of(), vec![])?.into_iter().map(assignment).collect()
    }
}
