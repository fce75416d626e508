//! Prints what surrounds `ab_item` in a kernel whose work-items cooperate.

use super::Printer;
use super::types::Types;
use crate::kernel::abi::WORKSPACE_BYTES;
use crate::kernel::teamwork::Team;

/// The room for all blocks' totals, which a workspace holds twice as wide.
const TOTALS_BYTES: usize = WORKSPACE_BYTES / 2;
/// A few times what any GPU runs at once, so that the last blocks to finish leave little idle.
const MOST_BLOCKS: usize = 4096;

impl Team {
    /// The most blocks that a launch may have, if the kernel has reductions.
    pub(in crate::kernel) fn most_blocks(&self) -> Option<u64> {
        let layouts = || self.totals.iter().map(|total| total.layout);
        let align = layouts().map(|layout| layout.align()).fold(8, usize::max);
        let bytes: usize = layouts().map(|layout| layout.size().next_multiple_of(align)).sum();
        Some(TOTALS_BYTES.checked_div(bytes)?.clamp(1, MOST_BLOCKS) as u64)
    }

    /// The macros that `entry.cu` asks about, and the helpers that the kernel may call.
    pub(super) fn preamble(&self) -> String {
        let mut text = String::new();
        if let Some(([a, b, c], _)) = self.group {
            text +=
                &format!("#define AB_GROUP {{{a}, {b}, {c}}}\n#define AB_THREADS {}\n", a * b * c);
        } else {
            text += "#define AB_THREADS 256\n";
        }
        text += &format!("#define AB_REPORTS_DIRECTLY {}\n", self.reports_directly);
        if let (Some(first), Some(blocks)) = (self.totals.first(), self.most_blocks()) {
            text += &format!("#define AB_RESULT_WORD {}\n", first.word);
            text += &format!("#define AB_MOST_BLOCKS {blocks}\n");
            text += &format!("#define AB_WORKSPACE_BYTES {WORKSPACE_BYTES}\n");
        }
        if self.reports_directly || !self.totals.is_empty() {
            text += concat!(include_str!("atomics.cu"), "\n", include_str!("collectives.cu"));
        }
        text
    }

    /// The operators, and `AbTotals` with all that works on it.
    pub(super) fn definitions(&self, types: &mut Types) -> String {
        let mut text = String::new();
        for (number, (ty, program)) in self.operators.iter().enumerate() {
            let (ty, body) = (types.name(ty), Printer::body(program, types));
            let body = format!("    constexpr bool REPORT = true;\n{body}    return true;\n");
            text += &operator(&format!("AbOperator{number}"), &ty, &body);
        }
        if self.totals.is_empty() {
            return text + "struct AbTotals {};\n";
        }
        let [mut fields, mut steps, mut stores] = [const { String::new() }; 3];
        for (at, total) in self.totals.iter().enumerate() {
            let (ty, operator) = (types.name(&total.identity.ty()), total.operator);
            fields += &format!(" {ty} at{at};");
            steps += &format!(
                "    ok &= AbOperator{operator}::apply(task, left.at{at}, right.at{at}, result.at{at});\n"
            );
            stores += &format!("    *ab_global<{ty}>(record[{}]) = totals.at{at};\n", total.word);
        }
        let identities: Vec<_> =
            self.totals.iter().map(|it| types.constant(&it.identity)).collect();
        format!(
            "{text}struct AbTotals {{{fields} }};\n\
             AB_FN AbTotals ab_identities() {{ return {{{identities}}}; }}\n\
             {combine}\
             AB_FN void ab_store_totals(const ab_word* record, AbTotals totals) {{\n{stores}}}\n\n\
             {reduction}",
            identities = identities.join(", "),
            combine = operator(
                "AbCombineTotals",
                "AbTotals",
                &format!("    bool ok = true;\n{steps}    return ok;\n")
            ),
            reduction = include_str!("reduction.cu"),
        )
    }
}

fn operator(name: &str, ty: &str, body: &str) -> String {
    format!(
        "struct {name} {{ static AB_FN bool apply(const AbTask& task, {ty} left, {ty} right, \
         {ty}& result) {{\n{body}}} }};\n"
    )
}
