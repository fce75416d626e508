//! Lowers Rust syntax to the core tree, and rejects what kernels cannot do.
//!
//! Most constructs are rewritten as simpler Rust, which is then lowered in turn.

mod control;
mod operations;
mod patterns;
mod teamwork;

use proc_macro2::{Ident, Span};
use quote::ToTokens;
use syn::spanned::Spanned;
use syn::{Block, Expr, Item, Lit, Member, Pat, Path, Result, Stmt, Type, UnOp};

use self::control::{Target, TargetKind};
use crate::tree::{Callee, Kind, Node, Shape, Statement, error};

#[derive(Default)]
pub(crate) struct Lowering {
    /// The function's type parameters, which may qualify a method as in `T::max(a, b)`.
    type_parameters: Vec<Ident>,
    /// What `return`, `break` and `continue` can leave, outermost first.
    targets: Vec<Target>,
    labels: usize,
    is_in_phase: bool,
    /// How many calls so far need `unsafe`.
    unsafe_calls: usize,
    pub(crate) callees: Vec<Callee>,
}

impl Lowering {
    pub(crate) fn new(type_parameters: Vec<Ident>) -> Self {
        Self { type_parameters, ..Self::default() }
    }

    /// Lowers a function whose parameters take the values of the given variables.
    pub(crate) fn function<'a>(
        &mut self,
        parameters: impl Iterator<Item = (&'a Pat, &'a Type, &'a Ident)>,
        body: &Block,
    ) -> Result<Node> {
        let mut statements = Vec::new();
        for (pattern, ty, variable) in parameters {
            let value = Kind::Name(variable.to_token_stream()).at(ty.span());
            self.bind(pattern, Some(ty), Some(value), &mut statements)?;
        }
        let body = self.scope(TargetKind::Function, None, |this| this.block(body))?;
        Ok(Kind::Block(statements, Some(body.into())).at(Span::call_site()))
    }

    fn block(&mut self, block: &Block) -> Result<Node> {
        let mut statements = Vec::new();
        let mut tail = None;
        for (position, statement) in block.stmts.iter().enumerate() {
            match statement {
                Stmt::Local(local) => self.local(local, &mut statements)?,
                // A semicolon too many.
                Stmt::Expr(Expr::Verbatim(tokens), _) if tokens.is_empty() => {}
                Stmt::Expr(expr, None) if position + 1 == block.stmts.len() => {
                    tail = Some(self.boxed(expr)?);
                }
                Stmt::Expr(expr, _) => statements.push(Statement::Discard(self.expr(expr)?)),
                Stmt::Item(Item::Const(item)) => {
                    statements.push(Statement::Item(item.to_token_stream()));
                }
                Stmt::Item(item) => {
                    return error(item, "a kernel can declare only constants; move this outside");
                }
                Stmt::Macro(statement) => return error(&statement.mac.path, NO_MACROS),
            }
        }
        Ok(Kind::Block(statements, tail).at(block.span()))
    }

    fn boxed(&mut self, expr: &Expr) -> Result<Box<Node>> {
        self.expr(expr).map(Box::new)
    }

    fn expr(&mut self, expr: &Expr) -> Result<Node> {
        reject_attributes(expr)?;
        let span = expr.span();
        let kind = match expr {
            _ if is_literal(expr) => Kind::Constant(expr.to_token_stream()),
            Expr::Const(_) => Kind::Constant(expr.to_token_stream()),
            Expr::Path(path) => Kind::Name(path.to_token_stream()),
            Expr::Paren(inner) => return self.expr(&inner.expr),
            Expr::Group(inner) => return self.expr(&inner.expr),
            Expr::Unary(unary) => return self.unary(unary),
            Expr::Binary(binary) => return self.binary(binary),
            Expr::Cast(cast) => return self.cast(cast),
            Expr::MethodCall(call) => {
                return self.teamwork(call)?.map_or_else(|| self.method_call(call), Ok);
            }
            Expr::Call(call) => return self.associated(call)?.map_or_else(|| self.call(call), Ok),
            Expr::Unsafe(block) => self.unsafe_block(block)?,
            Expr::Assign(assign) => return self.assign(assign),
            Expr::Tuple(tuple) if tuple.elems.is_empty() => return Ok(Node::unit(span)),
            Expr::Tuple(tuple) => self.positional(Shape::Tuple, &tuple.elems)?,
            Expr::Array(array) => self.positional(Shape::Array, &array.elems)?,
            Expr::Struct(literal) => self.struct_literal(literal)?,
            Expr::Repeat(repeat) => {
                Kind::Repeat(self.boxed(&repeat.expr)?, repeat.len.to_token_stream())
            }
            Expr::Field(field) => Kind::Field(self.boxed(&field.base)?, field.member.clone()),
            Expr::Index(index) => Kind::Index(self.boxed(&index.expr)?, self.boxed(&index.index)?),
            Expr::Reference(reference) => Kind::Borrow {
                mutable: reference.mutability.is_some(),
                place: self.boxed(&reference.expr)?,
            },
            Expr::Block(block) => return self.labelled_block(block),
            Expr::If(branch) => self.branch(branch)?,
            Expr::Match(choice) => return self.choose(choice),
            Expr::Loop(repeat) => return self.repeat(repeat.label.as_ref(), &repeat.body),
            Expr::While(repeat) => return self.repeat_while(repeat),
            Expr::ForLoop(repeat) => return self.repeat_for(repeat),
            Expr::Break(exit) => {
                self.exit(TargetKind::Loop, exit.label.as_ref(), exit.expr.as_deref(), span)?
            }
            Expr::Continue(exit) => {
                self.exit(TargetKind::Iteration, exit.label.as_ref(), None, span)?
            }
            Expr::Return(exit) => {
                self.exit(TargetKind::Function, None, exit.expr.as_deref(), span)?
            }
            _ => return unsupported(expr),
        };
        Ok(kind.at(span))
    }

    fn positional<'a>(
        &mut self,
        shape: Shape,
        elements: impl IntoIterator<Item = &'a Expr>,
    ) -> Result<Kind> {
        let fields = elements.into_iter().enumerate();
        let fields = fields.map(|(position, expr)| Ok((Member::from(position), self.expr(expr)?)));
        Ok(Kind::Aggregate(shape, fields.collect::<Result<_>>()?))
    }

    fn struct_literal(&mut self, literal: &syn::ExprStruct) -> Result<Kind> {
        if let Some(dots) = literal.dot2_token {
            return error(dots, "kernels have no `..` in structs; list every field");
        }
        let fields = literal.fields.iter();
        let fields = fields.map(|field| Ok((field.member.clone(), self.expr(&field.expr)?)));
        Ok(Kind::Aggregate(Shape::Struct(literal.path.clone()), fields.collect::<Result<_>>()?))
    }

    fn call(&mut self, call: &syn::ExprCall) -> Result<Node> {
        if let Expr::Path(function) = ungrouped(&call.func)
            && let Some(operation) = self.qualified_operation(function, &call.args)?
        {
            return Ok(operation);
        }
        let Expr::Path(syn::ExprPath { qself: None, path, .. }) = ungrouped(&call.func) else {
            return error(&call.func, "a kernel can call only a `#[device_fn]`, by its path");
        };
        let span = path.span();
        if is_capitalised(path) {
            return Ok(self.positional(Shape::Struct(path.clone()), &call.args)?.at(span));
        }
        let mut path = path.clone();
        let name = path.segments.last_mut().expect("a path has a segment");
        let generics = std::mem::take(&mut name.arguments);
        let callee = Callee { path, generics };
        self.callees.push(callee.clone());
        let arguments = call.args.iter().map(|argument| self.expr(argument));
        Ok(Kind::Call(callee, arguments.collect::<Result<_>>()?).at(span))
    }
}

const NO_MACROS: &str = "a kernel cannot use macros, so it cannot print, assert or panic; \
                         write to a buffer instead, and share code through a `#[device_fn]`";

fn unsupported<T>(expr: &Expr) -> Result<T> {
    match expr {
        Expr::Macro(call) => error(&call.mac.path, NO_MACROS),
        Expr::Closure(closure) => {
            error(closure.or1_token, "kernels have no closures; write a `#[device_fn]`")
        }
        Expr::Let(test) => error(test.let_token, "kernels have no `if let`; use `match` or `==`"),
        Expr::Try(attempt) => error(attempt.question_token, "kernels have no `?`; use `return`"),
        Expr::Range(_) => {
            error(expr, "in a kernel, a range can only drive a `for` loop; use indices")
        }
        Expr::Lit(_) => error(expr, "kernels have no text; use numbers, or a byte such as `b'a'`"),
        _ => error(expr, "kernels do not support this expression; compute it on the host"),
    }
}

/// Lowering drops attributes, which would silently ignore a `cfg`.
fn reject_attributes(syntax: &impl ToTokens) -> Result<()> {
    match syntax.to_token_stream().into_iter().next() {
        Some(proc_macro2::TokenTree::Punct(mark)) if mark.as_char() == '#' => {
            error(mark, "a kernel's body cannot hold attributes; put this on the function")
        }
        _ => Ok(()),
    }
}

/// Looks through parentheses, and the invisible ones around a `macro_rules` fragment.
fn ungrouped(expr: &Expr) -> &Expr {
    match expr {
        Expr::Paren(inner) => ungrouped(&inner.expr),
        Expr::Group(inner) => ungrouped(&inner.expr),
        _ => expr,
    }
}

/// A sign belongs to its literal: `-128i8` is in range though `128i8` is not.
fn is_literal(expr: &Expr) -> bool {
    match ungrouped(expr) {
        Expr::Lit(literal) => {
            matches!(literal.lit, Lit::Int(_) | Lit::Float(_) | Lit::Bool(_) | Lit::Byte(_))
        }
        Expr::Unary(unary) if matches!(unary.op, UnOp::Neg(_)) => {
            matches!(ungrouped(&unary.expr), Expr::Lit(_)) && is_literal(&unary.expr)
        }
        _ => false,
    }
}

/// Tells types and constants from functions and variables. A wrong guess fails to compile.
fn is_capitalised(path: &Path) -> bool {
    path.segments.last().is_some_and(|name| name.ident.to_string().starts_with(char::is_uppercase))
}
