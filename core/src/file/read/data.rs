//! Types, data descriptors and constants.

use super::{Element, Json, Object, Reader, malformed, variant};
use crate::data::{Constant, Ownership, row_major_strides};
use crate::{Container, ContainerKind, DataType, Expr, Name, Result, Scalar, parse};
use indexmap::IndexMap;

impl<'a> Reader<'a> {
    pub(super) fn dtype(&mut self, json: Json<'a>) -> Result<DataType> {
        match json {
            Json::Deferred(text) => {
                if let Some(known) = self.dtypes.get(text) {
                    return Ok(known.clone());
                }
                let dtype = self.dtype(json.opened()?)?;
                self.dtypes.insert(text, dtype.clone());
                Ok(dtype)
            }
            Json::Text(name) => Ok(match &*name {
                "int" => Scalar::I32.into(),
                "float" => Scalar::F64.into(),
                "pyobject" => DataType::Opaque("pyobject".into()),
                _ => match parse::scalar_named(&name) {
                    Some(scalar) => scalar.into(),
                    None => {
                        DataType::Unsupported { json: serde_json::Value::from(&*name).to_string(), name: name.into() }
                    }
                },
            }),
            Json::Null => Ok(DataType::Opaque("void".into())),
            other => self.compound_type(other.object()?),
        }
    }

    fn compound_type(&mut self, mut object: Object<'a>) -> Result<DataType> {
        let kind = match object.get("type") {
            Some(Json::Text(kind)) => Name::from(&**kind),
            _ => return Err(malformed("`type` is missing")),
        };
        Ok(match &*kind {
            "pointer" => DataType::Pointer(Box::new(self.dtype(object.take("dtype").unwrap_or_default())?)),
            "opaque" => DataType::Opaque(object.need("ctype", Json::text)?.into_owned()),
            "string" => DataType::Text,
            "callback" => super::callbacks::callback_type(&Json::Object(object).into_value()?)?,
            "struct" => {
                let field = |field: Json<'a>| field.pair().and_then(|[name, ty]| Ok((name.name()?, self.dtype(ty)?)));
                let mut fields = object.need("data", |fields| match fields {
                    Json::Object(Object(fields)) => {
                        Ok(fields.into_iter().map(|(k, v)| Json::List(vec![Json::Text(k), v])).collect())
                    }
                    fields => fields.list(),
                })?;
                let fields = fields.drain(..).map(field).collect::<Result<_>>()?;
                DataType::Struct { name: object.need("name", Json::name)?, fields }
            }
            _ => {
                let json = Json::Object(object).into_value()?;
                let element = json["dtype"].as_str().and_then(parse::scalar_named);
                let lanes = json["elements"].to_string().trim_matches('"').parse().ok();
                match element.zip(lanes) {
                    Some((element, lanes)) if kind == "vector" => DataType::Vector(element, lanes),
                    _ => DataType::Unsupported { name: kind, json: json.to_string() },
                }
            }
        })
    }

    pub(super) fn container(&mut self, json: Json<'a>) -> Result<Container> {
        let mut element = Element::new(json)?;
        let kind = self.container_kind(&mut element)?;
        let attributes = &mut element.attributes;
        let shape = attributes.read("shape", |shape| self.integers(shape))?.unwrap_or_else(|| vec![Expr::Int(1)]);
        let mut layout = |key| Ok(attributes.read(key, |json| self.integers(json))?.filter(|list| !list.is_empty()));
        let (strides, offset): (Result<_>, Result<_>) = (layout("strides"), layout("offset"));
        let total_size = attributes.read("total_size", |json| self.integer(json))?.filter(|size| *size != Expr::Int(0));
        let storage = match attributes.get("storage") {
            // The object has more to say than its type, so it stays among the extras.
            Some(Json::Object(storage)) => match storage.get("type") {
                Some(Json::Text(name)) => variant(Json::Text(name.clone()))?,
                _ => return Err(malformed("`storage` has no `type`")),
            },
            _ => attributes.or_default("storage", variant)?,
        };
        Ok(Container {
            kind,
            dtype: attributes.read("dtype", |dtype| self.dtype(dtype))?.unwrap_or(Scalar::I32.into()),
            strides: strides?.unwrap_or_else(|| row_major_strides(&shape)),
            // DaCe may change a shape, and leave the zeros that went with the old one.
            offset: offset?
                .filter(|offset| offset.iter().any(|it| *it != Expr::Int(0)))
                .unwrap_or_else(|| vec![Expr::Int(0); shape.len()]),
            total_size: total_size.unwrap_or_else(|| match shape.as_slice() {
                [only] => only.clone(),
                _ => Expr::product(shape.iter().cloned()),
            }),
            shape,
            start_offset: attributes.or_default("start_offset", Json::integer)?,
            transient: attributes.or_default("transient", Json::flag)?,
            storage,
            lifetime: attributes.or_default("lifetime", variant)?,
            may_alias: attributes.or_default("may_alias", Json::flag)?,
            extra: element.extra()?,
        })
    }

    fn container_kind(&mut self, element: &mut Element<'a>) -> Result<ContainerKind> {
        let ownership = match &*element.kind {
            kind if kind.ends_with("View") => Ownership::View,
            kind if kind.ends_with("Reference") => Ownership::Reference,
            _ => Ownership::Owned,
        };
        let attributes = &mut element.attributes;
        if let Some(members) = attributes.read("members", |members| self.members(members))? {
            if !element.kind.starts_with("Structure") {
                element.keep_kind();
            }
            return Ok(ContainerKind::Structure { members, ownership });
        }
        if let Some(inner) = attributes.read("stype", |stype| self.container(stype))? {
            return Ok(ContainerKind::Containers { element: Box::new(inner), ownership });
        }
        Ok(match (&*element.kind, ownership) {
            (_, Ownership::View) => ContainerKind::View,
            (_, Ownership::Reference) => ContainerKind::Reference,
            ("Scalar", _) => ContainerKind::Scalar,
            ("Array", _) => ContainerKind::Array,
            ("Structure", _) => ContainerKind::Structure { members: IndexMap::new(), ownership },
            ("Stream", _) => {
                let buffer_size = attributes.read("buffer_size", |size| self.integer(size))?;
                ContainerKind::Stream { buffer_size: buffer_size.unwrap_or(Expr::Int(0)) }
            }
            _ => {
                element.keep_kind();
                ContainerKind::Array
            }
        })
    }

    fn members(&mut self, json: Json<'a>) -> Result<IndexMap<Name, Container>> {
        let text = if let Json::Deferred(text) = json { Some(text) } else { None };
        if let Some(known) = text.and_then(|text| self.members.get(text)) {
            return Ok(known.clone());
        }
        let mut members = IndexMap::new();
        for member in json.list()? {
            let [name, descriptor] = member.pair()?;
            let name = name.name()?;
            let container = match descriptor {
                // A symbol or a number that the structure carries.
                Json::Text(_) | Json::Number(_) => Container::scalar(Scalar::I32),
                _ => self.container(descriptor).map_err(|fault| fault.within(name.clone(), ""))?,
            };
            members.insert(name, container);
        }
        self.members.extend(text.map(|text| (text, members.clone())));
        Ok(members)
    }

    pub(super) fn constant(&mut self, json: Json<'a>) -> Result<Constant> {
        let [descriptor, value] = json.pair()?;
        let mut constant = Constant { container: self.container(descriptor)?, values: vec![] };
        self.literals(value, &mut constant.values)?;
        Ok(constant)
    }

    fn literals(&self, json: Json<'a>, values: &mut Vec<Expr>) -> Result<()> {
        match json {
            Json::Object(mut array) => array.need("data", |data| self.literals(data, values)),
            Json::List(items) => items.into_iter().try_for_each(|item| self.literals(item, values)),
            literal => self.real(literal).map(|value| values.push(value)),
        }
    }
}
