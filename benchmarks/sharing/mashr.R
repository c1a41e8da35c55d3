# mashr's outline for eQTL studies, on the folder of `cellqtl export --format mashr`.
# Arguments: that folder, and alpha (0 takes effects as exchangeable, and 1 z-scores).
# It writes each set's local false sign rates, and the seconds that they took without reading and writing.
suppressMessages(library(mashr))
set.seed(1)
folder <- commandArgs(TRUE)[1]
alpha <- as.numeric(commandArgs(TRUE)[2])

read_set <- function(name) {
  lapply(c(Bhat = "_Bhat.tsv.gz", Shat = "_Shat.tsv.gz"), function(ending) {
    as.matrix(read.delim(file.path(folder, paste0(name, ending)), row.names = 1, check.names = FALSE))
  })
}
as_data <- function(set, ...) mash_set_data(set$Bhat, set$Shat, alpha = alpha, ...)
sets <- sapply(c("random", "strong", "leads"), read_set, simplify = FALSE)

fitting <- system.time({
  V <- estimate_null_correlation_simple(as_data(sets$random))
  random <- as_data(sets$random, V = V)
  strong <- as_data(sets$strong, V = V)
  data_driven <- cov_ed(strong, cov_pca(strong, min(5, ncol(V))))
  fit <- mash(random, Ulist = c(data_driven, cov_canonical(random)), outputlevel = 1, verbose = FALSE)
})

for (name in c("strong", "leads")) {
  applying <- system.time({
    posterior <- mash(as_data(sets[[name]], V = V), g = get_fitted_g(fit), fixg = TRUE, verbose = FALSE)
  })
  write.csv(get_lfsr(posterior), file.path(folder, paste0(name, "_lfsr.csv")))
  cat(fitting[["elapsed"]] + applying[["elapsed"]], file = file.path(folder, paste0(name, "_seconds.txt")))
}
cat(as.character(packageVersion("mashr")), file = file.path(folder, "version.txt"))
