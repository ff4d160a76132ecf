# Times one of R's fits of the table on standard input. It prints the least seconds of some runs.
arguments <- commandArgs(TRUE)
data <- read.csv("stdin")
terms <- paste("cbind(successes, trials - successes) ~", arguments[2])

fits <- list(
  glmmTMB = function() {
    summary(glmmTMB::glmmTMB(as.formula(terms), data, family = glmmTMB::betabinomial()))
  },
  rstanarm = function() {
    fit <- rstanarm::stan_glmer(
      as.formula(terms), data, binomial(), refresh = 0, seed = 1,
      diagnostic_file = file.path(tempdir(), "draws.csv")
    )
    bridgesampling::bridge_sampler(fit, silent = TRUE)
  }
)
suppressPackageStartupMessages(library(arguments[1], character.only = TRUE))
cat(min(replicate(4, system.time(fits[[arguments[1]]]())[["elapsed"]])))
