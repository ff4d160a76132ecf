# DSS and edgeR on a table of sites, for screens.py: Rscript screens.R IN.csv OUT.csv METHOD...
# The table has the methylated reads of each sample and then all their reads, the first arm first.
suppressMessages({library(DSS); library(edgeR)})
words <- commandArgs(TRUE)
counts <- as.matrix(read.csv(words[1]))
samples <- ncol(counts) / 2
M <- counts[, 1:samples]
N <- counts[, samples + 1:samples]
colnames(M) <- colnames(N) <- names <- paste0("s", 1:samples)
arm <- factor(rep(c("a", "b"), each = samples / 2))
sites <- BSseq(chr = rep("chr1", nrow(M)), pos = 1:nrow(M), M = M, Cov = N, sampleNames = names)

methods <- list(
  DMLtest = function() {
    found <- DMLtest(sites, names[arm == "a"], names[arm == "b"], ncores = 1)
    found$pval[match(1:nrow(M), found$pos)]
  },
  multiFactor = function() {
    DMLtest.multiFactor(DMLfit.multiFactor(sites, data.frame(arm), ~arm), coef = 2)$pvals
  },
  edgeR = function() {  # as in Chen, Pal, Visvader and Smyth (2017)
    reads <- DGEList(cbind(M, N - M)[, order(rep(1:samples, 2))])
    reads$samples$lib.size <- rep(colSums(N), each = 2)
    design <- modelMatrixMeth(model.matrix(~arm))
    glmLRT(glmFit(estimateDisp(reads, design, trend.method = "none"), design))$table$PValue
  }
)
results <- list()
for (name in words[-(1:2)]) {
  seconds <- system.time(capture.output(results[[name]] <- methods[[name]]()))[["elapsed"]]
  cat(seconds, "\n")
}
write.csv(as.data.frame(results), words[2], row.names = FALSE)
