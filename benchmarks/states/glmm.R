# A Poisson mixed model of single cells for each pair, with donors' own intercepts and slopes.
# Usage: Rscript glmm.R FOLDER, which has cells.tsv. Writes glmm.tsv and glmm_version.txt there.
suppressMessages(library(glmmTMB))
folder <- commandArgs(trailingOnly = TRUE)[1]
cells <- read.delim(file.path(folder, "cells.tsv"))
genes <- sub("^y_", "", grep("^y_", names(cells), value = TRUE))

fit_pair <- function(gene) {
  cells$y <- cells[[paste0("y_", gene)]]
  cells$g <- cells[[paste0("g_", gene)]]
  seconds <- system.time(
    fit <- glmmTMB(
      y ~ offset(log(depth)) + splines::ns(state, 4) + g + g:state + (1 | sample) + (0 + state | donor),
      family = poisson, data = cells
    )
  )[["elapsed"]]
  estimate <- summary(fit)$coefficients$cond["g:state", ]
  data.frame(gene_id = gene, slope = estimate[[1]], slope_se = estimate[[2]], seconds = seconds)
}

write.table(do.call(rbind, lapply(genes, fit_pair)), file.path(folder, "glmm.tsv"), sep = "\t", row.names = FALSE, quote = FALSE)
writeLines(as.character(packageVersion("glmmTMB")), file.path(folder, "glmm_version.txt"))
