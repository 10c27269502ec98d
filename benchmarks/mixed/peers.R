# Reads one job as JSON from each line of standard input, and prints a line of JSON for it.
# That line is marked, since the packages print too.
suppressMessages({library(lme4); library(glmmTMB); library(ordinal); library(jsonlite)})

# Each package as it is usually called, and with the settings that its manual gives for speed.
# All maximise the (Laplace) marginal likelihood. glmer's nAGQ = 0 does not, so it is left out.
fits <- list(
  "lmer" = function(job, data) lmer(job$formula, data),
  "lmer, tuned" = function(job, data)
    lmer(job$formula, data, control = lmerControl(calc.derivs = FALSE)),
  "glmer" = function(job, data) glmer(job$formula, data, job$family),
  "glmer, tuned" = function(job, data)
    glmer(job$formula, data, job$family,
          control = glmerControl(optimizer = "nloptwrap", calc.derivs = FALSE)),
  "glmmTMB" = function(job, data) glmmTMB(job$formula, data, job$family, ziformula = job$zeros),
  "glmmTMB, tuned" = function(job, data)
    glmmTMB(job$formula, data, job$family, ziformula = job$zeros, se = FALSE,
            control = glmmTMBControl(parallel = 2)),
  "clmm" = function(job, data) do.call(clmm, list(job$formula, data = data, link = job$family)),
  "clmm, tuned" = function(job, data)
    do.call(clmm, list(job$formula, data = data, link = job$family, Hess = FALSE))
)

quietly <- function(code) suppressMessages(suppressWarnings(code))

timed <- function(job) {
  data <- read.csv(job$path, stringsAsFactors = TRUE)
  job$formula <- as.formula(job$formula)
  job$zeros <- as.formula(job$zeros)
  if (startsWith(job$peer, "clmm")) {
    outcome <- all.vars(job$formula)[1]
    data[[outcome]] <- ordered(data[[outcome]])
  } else job$family <- eval(str2lang(job$family))
  seconds <- c()
  while (length(seconds) < job$runs && sum(seconds) < job$seconds) {
    start <- Sys.time()
    quietly(fits[[job$peer]](job, data))
    seconds <- c(seconds, as.numeric(Sys.time() - start, units = "secs"))
  }
  list(seconds = I(seconds))
}

quietly({  # a first fit loads each package's code
  lmer(Yield ~ (1 | Batch), Dyestuff)
  glmer(round(Yield) ~ (1 | Batch), Dyestuff, poisson)
  glmmTMB(Yield ~ (1 | Batch), Dyestuff)
  clmm(rating ~ (1 | bottle), data = wine)
})
jobs <- file("stdin", "r")
while (length(line <- readLines(jobs, 1))) {
  job <- fromJSON(line)
  answer <- if (is.null(job$table)) tryCatch(timed(job), error = function(e) list(error = e$message))
            else get(job$table)
  cat("\nanswer:", toJSON(answer, auto_unbox = TRUE, digits = NA, dataframe = "columns"), "\n")
  flush(stdout())
}
