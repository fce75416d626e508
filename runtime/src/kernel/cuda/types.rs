//! Spells types, constants and names in CUDA C++.

use std::mem;

use crate::kernel::types::{Class, Constant, Primitive, Type};

/// The structs that a kernel uses, each declared after those it contains.
#[derive(Default)]
pub(super) struct Types {
    structs: Vec<(Type, String)>,
    has_halves: bool,
    pub(super) declarations: String,
}

impl Types {
    pub(super) fn name(&mut self, ty: &Type) -> String {
        match ty {
            Type::Primitive(primitive) => self.primitive(*primitive),
            Type::Array(element, len) => format!("AbArray<{}, {len}>", self.name(element)),
            Type::Pointer(pointee) => format!("{}*", self.name(pointee)),
            Type::View(element, rank) => format!("AbView<{}, {rank}>", self.name(element)),
            Type::Struct { name, fields, align } => {
                if let Some((_, name)) = self.structs.iter().find(|(known, _)| known == ty) {
                    return name.clone();
                }
                let mut members = String::new();
                for (position, (field, ty)) in fields.iter().enumerate() {
                    members += &format!(" {} {};", self.name(ty), identifier(field, position));
                }
                let name = format!("Ab_{}", identifier(name, self.structs.len()));
                members += &assignment(&name, fields).unwrap_or_default();
                self.declarations += &format!("struct alignas({align}) {name} {{{members} }};\n");
                self.structs.push((ty.clone(), name.clone()));
                name
            }
        }
    }

    fn primitive(&mut self, primitive: Primitive) -> String {
        if primitive.is_half() && !mem::replace(&mut self.has_halves, true) {
            self.declarations += include_str!("halves.cu");
        }
        primitive_name(primitive)
    }

    pub(super) fn aggregate(&mut self, ty: &Type, parts: &[String]) -> String {
        let (name, parts) = (self.name(ty), parts.join(", "));
        match ty {
            Type::Array(..) => format!("{name}{{{{{parts}}}}}"),
            _ => format!("{name}{{{parts}}}"),
        }
    }

    /// An expression of exactly the constant's type, which needs no parentheses.
    pub(super) fn constant(&mut self, constant: &Constant) -> String {
        match constant {
            Constant::Primitive(primitive, bits) => {
                literal(&self.primitive(*primitive), *primitive, *bits)
            }
            Constant::Aggregate(ty, parts) => {
                let parts: Vec<_> = parts.iter().map(|part| self.constant(part)).collect();
                self.aggregate(ty, &parts)
            }
        }
    }
}

/// An `operator=` for a struct of one scalar. With the built-in one, NVRTC 13.0 never finishes a
/// loop that carries such a struct and whose last value is unused.
fn assignment(name: &str, fields: &[(&str, Type)]) -> Option<String> {
    let mut filled = fields.iter().enumerate().filter(|(_, (_, ty))| !ty.is_unit());
    let (Some((position, (field, Type::Primitive(_) | Type::Pointer(_)))), None) =
        (filled.next(), filled.next())
    else {
        return None;
    };
    let field = identifier(field, position);
    Some(format!(" AB_FN void operator=(const {name}& other) {{ {field} = other.{field}; }}"))
}

pub(super) fn primitive_name(Primitive { class, bits }: Primitive) -> String {
    match class {
        Class::Bool => "bool".to_owned(),
        Class::Unsigned => format!("u{bits}"),
        Class::Signed => format!("i{bits}"),
        Class::Float => format!("f{bits}"),
        Class::BrainFloat => format!("bf{bits}"),
    }
}

fn literal(name: &str, primitive: Primitive, bits: u64) -> String {
    let (single, double) = (f32::from_bits(bits as u32), f64::from_bits(bits));
    match (primitive.class, primitive.bits) {
        (Class::Bool, _) => (bits != 0).to_string(),
        (Class::Unsigned, 32) => format!("{bits}u"),
        (Class::Unsigned, 64) => format!("{bits}ull"),
        // C++ has no negative literals, and the magnitude of this one fits no signed type.
        (Class::Signed, _) if bits as i64 == i64::MIN => format!("{name}({bits}ull)"),
        (Class::Signed | Class::Unsigned, _) => format!("{name}({})", bits as i64),
        (Class::Float, 32) if single.is_normal() || bits == 0 => format!("{name}({single:?}f)"),
        (Class::Float, 64) if double.is_normal() || bits == 0 => format!("{name}({double:?})"),
        (Class::Float | Class::BrainFloat, width) => {
            format!("ab_from_bits<{name}>(u{width}({bits:#x}ull))")
        }
    }
}

/// A name that is unique for each `number`, and is no keyword, macro or reserved word of C++.
pub(super) fn identifier(name: &str, number: usize) -> String {
    let words = name.split(|letter: char| !letter.is_ascii_alphanumeric());
    let stem = words.filter(|word| !word.is_empty()).collect::<Vec<_>>().join("_");
    if stem.starts_with(|letter: char| letter.is_ascii_alphabetic()) {
        format!("{}_{number}", stem.to_ascii_lowercase())
    } else {
        format!("t{number}")
    }
}
