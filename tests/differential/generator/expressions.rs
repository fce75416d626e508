//! Random expressions of a given type. None shows what the language leaves open: the bits of a NaN,
//! the sign of `min` of two zeros, or an approximate method.

use crate::statements::Generator;
use crate::syntax::{Expression, FLOATS, HALVES, INTEGERS, Type, all_types, bits, is_signed};

/// Where an expression's type comes from.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Typing {
    /// From the expression alone, as the receiver of a method needs.
    Own,
    /// From its surroundings, so its literals need no suffix.
    Context,
}

use Typing::{Context, Own};

impl Generator {
    pub(crate) fn expression(&mut self, ty: Type, typing: Typing, depth: u32) -> Expression {
        let Some(depth) = depth.checked_sub(1) else { return self.leaf(ty, typing) };
        match self.rng.u32(..20) {
            0 | 1 => self.leaf(ty, typing),
            2 => self.compound(ty, typing, depth),
            _ if ty == "bool" => self.condition(depth),
            3..7 => self.conversion(ty, depth),
            7..10 if INTEGERS.contains(&ty) => self.integer_method(ty, depth),
            7..10 => self.float_method(ty, depth),
            10 | 11 => {
                let operator = self.unary_operator(ty);
                self.expression(ty, typing, depth).unary(operator)
            }
            _ => {
                let operator = self.operator(ty);
                let left_decides = matches!(operator, "<<" | ">>") || self.rng.bool();
                let [left, right] =
                    if left_decides { [typing, Context] } else { [Context, typing] };
                let left = self.expression(ty, left, depth);
                left.binary(operator, self.right_operand(operator, ty, right, depth))
            }
        }
    }

    /// A binary operator that has a compound assignment.
    pub(crate) fn operator(&mut self, ty: Type) -> &'static str {
        match ty {
            "bool" => self.pick("& | ^"),
            _ if INTEGERS.contains(&ty) => self.pick("+ + - - * * / % & | ^ ^ << >>"),
            _ => self.pick("+ + - - * * / %"),
        }
    }

    fn unary_operator(&mut self, ty: Type) -> &'static str {
        match INTEGERS.contains(&ty) {
            true if is_signed(ty) => self.pick("- !"),
            true => "!",
            false => "-",
        }
    }

    pub(crate) fn right_operand(
        &mut self,
        operator: &str,
        ty: Type,
        typing: Typing,
        depth: u32,
    ) -> Expression {
        match operator {
            "<<" | ">>" if self.rng.bool() => Expression::atom(self.rng.u32(..70).to_string()),
            "<<" | ">>" => {
                let ty = self.choose(&INTEGERS);
                self.expression(ty, Own, depth)
            }
            "/" | "%" if INTEGERS.contains(&ty) => self.divisor(ty, typing, depth),
            _ => self.expression(ty, typing, depth),
        }
    }

    /// Seldom zero, and never for every input, since a fault hides all other results.
    fn divisor(&mut self, ty: Type, typing: Typing, depth: u32) -> Expression {
        if self.rng.u32(..6) == 0 {
            return Expression::atom(format!("input[{}]", self.rng.usize(..4))).cast(ty);
        }
        self.expression(ty, typing, depth).binary("|", Expression::atom(self.pick("1 2 5")))
    }

    fn leaf(&mut self, ty: Type, typing: Typing) -> Expression {
        match self.rng.u32(..12) {
            0..3 => self.literal(ty, typing),
            3 if INTEGERS.contains(&ty) => {
                Expression::atom(format!("{ty}::{}", self.pick("MIN MAX")))
            }
            3 if ty != "bool" => {
                let name = self.pick("MIN MAX EPSILON MIN_POSITIVE INFINITY NAN");
                Expression::atom(format!("{ty}::{name}"))
            }
            _ => self.variable(ty, false).map_or_else(|| self.input(ty), Expression::atom),
        }
    }

    fn input(&mut self, ty: Type) -> Expression {
        let word = Expression::atom(format!("input[{}]", self.rng.usize(..8)));
        match ty {
            "bool" => word.binary("&", Expression::atom("1")).binary("==", Expression::atom("0")),
            _ if INTEGERS.contains(&ty) => word.cast(ty),
            _ if self.rng.bool() => {
                Expression::atom(format!("{ty}::from_bits({word} as u{})", bits(ty)))
            }
            _ if HALVES.contains(&ty) => Expression::atom(format!("{ty}::from({word} as i8)")),
            _ => word.cast("i16").cast(ty),
        }
    }

    fn literal(&mut self, ty: Type, typing: Typing) -> Expression {
        if ty == "bool" {
            return Expression::atom(self.pick("true false"));
        }
        if HALVES.contains(&ty) {
            return Expression::atom(format!("{ty}::from_f32({})", self.literal("f32", Context)));
        }
        let digits = if FLOATS.contains(&ty) {
            self.pick("0.0 0.1 0.5 1.0 2.5 3.0 255.5 1e-3 1e-40 16777217.0 4.3e9 1e19").to_owned()
        } else {
            let widest = u64::MAX >> (64 - bits(ty) + u32::from(is_signed(ty)));
            match self.rng.u32(..3) {
                0 => format!("{:#x}", self.rng.u64(..=widest)),
                1 => self.rng.u64(..=widest).to_string(),
                _ => self.rng.u64(..10).to_string(),
            }
        };
        let suffix = if typing == Own { ty } else { "" };
        let literal = Expression::atom(format!("{digits}{suffix}"));
        if !ty.starts_with('u') && self.rng.u32(..4) == 0 { literal.unary("-") } else { literal }
    }

    /// Literals alone, whose type is left to inference.
    pub(crate) fn untyped(&mut self, ty: Type) -> Expression {
        let operator =
            if FLOATS.contains(&ty) { self.pick("+ - * /") } else { self.pick("+ - * ^") };
        self.literal(ty, Context).binary(operator, self.literal(ty, Context))
    }

    fn conversion(&mut self, ty: Type, depth: u32) -> Expression {
        if HALVES.contains(&ty) {
            return Expression::atom(format!(
                "{ty}::from_f32({})",
                self.expression("f32", Context, depth)
            ));
        }
        let source = match self.choose(&all_types()) {
            // A cast gives its type to a lone literal, but not to the operands of an operator.
            _ if self.rng.u32(..8) == 0 => match self.rng.u32(..4) {
                0 => self.untyped("i32"),
                1 => self.untyped("f64"),
                2 => self.literal(ty, Context),
                _ => self.literal(ty, Context).unary(self.unary_operator(ty)),
            },
            "bool" if FLOATS.contains(&ty) => {
                return Expression::atom(format!(
                    "{ty}::from({})",
                    self.expression("bool", Own, depth)
                ));
            }
            from if HALVES.contains(&from) => {
                self.expression(from, Own, depth).method(self.pick("to_f32 to_f64"), &[])
            }
            from => self.expression(from, Own, depth),
        };
        source.cast(ty)
    }

    fn integer_method(&mut self, ty: Type, depth: u32) -> Expression {
        if ty == "u32" && self.rng.bool() {
            let (of, name) = (
                self.choose(&INTEGERS),
                self.pick("count_ones count_zeros leading_zeros trailing_zeros"),
            );
            return self.expression(of, Own, depth).method(name, &[]);
        }
        let receiver = self.expression(ty, Own, depth);
        match self.rng.u32(..8) {
            0 => receiver.method(self.pick("wrapping_neg reverse_bits swap_bytes"), &[]),
            1 if is_signed(ty) => receiver.method(self.pick("abs signum wrapping_abs"), &[]),
            1 => receiver.method("div_ceil", &[self.divisor(ty, Context, depth)]),
            2 => receiver
                .method(self.pick("div_euclid rem_euclid"), &[self.divisor(ty, Context, depth)]),
            3 | 4 => {
                let name = self.pick("pow rotate_left rotate_right wrapping_shl wrapping_shr");
                receiver.method(name, &[self.expression("u32", Context, depth)])
            }
            5 => receiver.method("abs_diff", &[self.expression(ty, Context, depth)]).cast(ty),
            _ => {
                let name = self.pick("min max saturating_add saturating_sub wrapping_mul");
                receiver.method(name, &[self.expression(ty, Context, depth)])
            }
        }
    }

    fn float_method(&mut self, ty: Type, depth: u32) -> Expression {
        let receiver = self.expression(ty, Own, depth);
        if HALVES.contains(&ty) {
            return receiver.method("signum", &[]);
        }
        let mut operand = || self.expression(ty, Context, depth);
        let operands = [operand(), operand()];
        match self.rng.u32(..8) {
            0 => receiver.method("mul_add", &operands),
            1 => receiver.method(self.pick("div_euclid rem_euclid"), &operands[..1]),
            2 => receiver
                .method(self.pick("min max"), &operands[..1])
                .binary("+", Expression::atom("0.0")),
            _ => {
                let names = "abs signum sqrt recip floor ceil round round_ties_even trunc fract to_degrees to_radians";
                receiver.method(self.pick(names), &[])
            }
        }
    }

    fn condition(&mut self, depth: u32) -> Expression {
        match self.rng.u32(..8) {
            0 => self.expression("bool", Own, depth).unary("!"),
            1..3 => {
                let left = self.expression("bool", Own, depth);
                left.binary(self.pick("&& && || || & | ^"), self.expression("bool", Own, depth))
            }
            3 => {
                let ty = self.choose(&[FLOATS, HALVES].concat());
                self.expression(ty, Own, depth)
                    .method(self.pick("is_nan is_finite is_infinite"), &[])
            }
            _ => {
                let (ty, mut typings) = (self.choose(&all_types()), [Own, Context]);
                self.rng.shuffle(&mut typings);
                let [left, right] = typings.map(|typing| self.expression(ty, typing, depth));
                left.binary(self.pick("== != < <= > >="), right)
            }
        }
    }

    /// An expression with braces or brackets.
    fn compound(&mut self, ty: Type, typing: Typing, depth: u32) -> Expression {
        let kind = self.rng.u32(..5);
        if kind == 0 {
            // The statement may assign a variable that the surrounding expression reads.
            return Expression::block(self.scoped(|this| {
                format!(
                    "{{ {} {} }}",
                    this.simple_statement(depth),
                    this.expression(ty, typing, depth)
                )
            }));
        }
        let (first, second) =
            (self.expression(ty, typing, depth), self.expression(ty, Context, depth));
        match kind {
            1 => {
                let subject = self.choose(&INTEGERS);
                let subject = self.expression(subject, Own, depth);
                let pattern = self.pick("0|1|127 ..=9 2..100 64..");
                Expression::block(format!(
                    "match {subject} {{ {pattern} => {first}, _ => {second} }}"
                ))
            }
            2 => {
                let index = self.expression("usize", Own, depth).binary("%", Expression::atom("2"));
                Expression::atom(format!("[{first}, {second}][{index}]"))
            }
            _ => {
                let condition = self.expression("bool", Own, depth);
                Expression::block(format!("if {condition} {{ {first} }} else {{ {second} }}"))
            }
        }
    }
}
