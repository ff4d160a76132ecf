# One of R's integrators on the integrand of integrand.py. Prints the log evidence and CPU seconds
# of each run; starting R and loading the package are not timed.
# Usage: Rscript peers.R METHOD SETTING RUNS REACH < counts.csv
arguments <- commandArgs(trailingOnly = TRUE)
method <- arguments[1]
setting <- as.numeric(arguments[2])
runs <- as.integer(arguments[3])
reach <- as.numeric(arguments[4])
counts <- read.csv(file("stdin"))

# The log density of points (one a column), centred and scaled at its mode, and what that took out.
standardised <- function(y, n) {
  log_rising_of <- function(k) {
    tally <- rle(sort(k[k > 0]))
    constant <- sum(tally$lengths * lgamma(tally$values))
    function(a) constant - drop(outer(a, tally$values, lbeta) %*% tally$lengths)
  }
  rising <- lapply(list(y, n - y, n), log_rising_of)
  ways <- sum(lchoose(n, y))
  log_joint <- function(x) {
    x <- pmin.int(pmax.int(x, -100), c(100, 20))
    logit_mean <- x[c(TRUE, FALSE)]
    log_spread <- x[c(FALSE, TRUE)]
    mean <- plogis(logit_mean)
    rest <- plogis(-logit_mean)
    variance <- exp(2 * log_spread)
    alpha <- 1 / (variance * rest)
    beta <- 1 / (variance * mean)
    prior <- 0.5 * log(2 * mean * rest / pi^3) + log_spread - variance / 2
    rising[[1]](alpha) + rising[[2]](beta) - rising[[3]](alpha + beta) + ways + prior
  }
  start <- c(qlogis((sum(y) + 0.5) / (sum(n) + 1)), -1)
  found <- optim(start, function(x) -log_joint(x), method = "BFGS", hessian = TRUE)
  scale <- 1 / sqrt(diag(found$hessian))
  list(
    log_density = function(z) log_joint(found$par + scale * z) + found$value,
    offset = sum(log(scale)) - found$value
  )
}

over_square <- function(rule, density, half_side) {
  corner <- rep(half_side, 2)
  log(rule(density, -corner, corner, tol = setting, maxEval = 2e6, vectorInterface = TRUE)$integral)
}

# On its own map of the whole plane: in the stretched box it misses a sliver and stalls at 1e-5.
hcubature <- function(log_density) {
  over_square(cubature::hcubature, function(z) t(exp(log_density(z))), Inf)
}

pcubature <- function(log_density) {
  stretched <- function(u) t(exp(log_density(sinh(u))) * cosh(u[1, ]) * cosh(u[2, ]))
  over_square(cubature::pcubature, stretched, reach)
}

# The draws come from independence Metropolis, which is vectorised and mixes well in two dimensions.
bridge_sampler <- function(log_density) {
  z <- matrix(1.2 * rt(2 * setting, 3), 2)
  log_weight <- log_density(z) - colSums(dt(z / 1.2, 3, log = TRUE))
  threshold <- log(runif(setting))
  state <- seq_len(setting)
  for (i in 2:setting) {
    if (threshold[i] > log_weight[i] - log_weight[state[i - 1]]) state[i] <- state[i - 1]
  }
  draws <- t(z[, state])
  colnames(draws) <- c("mean", "spread")
  bound <- c(mean = Inf, spread = Inf)
  bridgesampling::bridge_sampler(
    draws, log_posterior = function(z, data) log_density(z), data = NULL,
    lb = -bound, ub = bound, method = "warp3", silent = TRUE
  )$logml
}

log_evidence <- function(seed) {
  set.seed(seed)
  problem <- standardised(counts$successes, counts$trials)
  problem$offset + match.fun(method)(problem$log_density)
}

cpu <- function() sum(proc.time()[1:2])
invisible(log_evidence(0))
for (seed in seq_len(runs)) {
  start <- cpu()
  calls <- 0
  while (cpu() - start < 0.1) {
    value <- log_evidence(seed)
    calls <- calls + 1
  }
  cat(sprintf("%.17g,%g\n", value, (cpu() - start) / calls))
}
