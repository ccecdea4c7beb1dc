# Usage: Rscript praznik.R DIRECTORY N_ROWS N_COLUMNS ITEM_BYTES N_THREADS FUNCTION
# DIRECTORY contains the raw column-major files X and y. ITEM_BYTES is 1 for uint8 factor codes and
# 4 for float32. Prints the minimum seconds of four calls, excluding data frame construction.
library(praznik)

arguments <- commandArgs(trailingOnly = TRUE)
input_directory <- arguments[1]
n_rows <- as.integer(arguments[2])
n_columns <- as.integer(arguments[3])
item_bytes <- as.integer(arguments[4])
n_threads <- as.integer(arguments[5])
function_name <- arguments[6]

read_columns <- function(file_name, n_columns, item_bytes) {
  connection <- file(file.path(input_directory, file_name), "rb")
  on.exit(close(connection))
  lapply(seq_len(n_columns), function(column_index) {
    if (item_bytes == 1) {
      codes <- readBin(connection, "integer", n_rows, size = 1, signed = FALSE) + 1L
      structure(codes, levels = as.character(seq_len(max(codes))), class = "factor")
    } else {
      readBin(connection, "double", n_rows, size = 4)
    }
  })
}

X <- list2DF(setNames(read_columns("X", n_columns, item_bytes), paste0("x", seq_len(n_columns))))
y <- read_columns("y", 1, 1)[[1]]
functions <- list(
  CMIM = function() CMIM(X, y, k = min(50, ncol(X)), threads = n_threads),
  miScores = function() miScores(X, y, threads = n_threads),
  cmiScores = function() cmiScores(X, y, X[[1]], threads = n_threads)
)
seconds <- replicate(4, {
  start_time <- Sys.time()
  functions[[function_name]]()
  as.numeric(Sys.time() - start_time, units = "secs")
})
cat(min(seconds), "\n")
