# Writes the R files in this folder, and the same data as text. Run it here three times: with
# SeuratObject 4 and the Bioconductor classes, with SeuratObject 5, and with Seurat 3.
is_old <- !requireNamespace("SeuratObject", quietly = TRUE)
suppressMessages({library(Matrix); if (is_old) library(Seurat) else library(SeuratObject)})
set.seed(1)

genes <- c(paste0("G", 1:27), "HLA-A", "NA.1", "ACTB")
cells <- data.frame(
  cell_type = factor(rep(c("L2/3 IT", "CD4+ T", "M\u00fcller"), 12)),
  subject = rep(c("007", "b", "c"), each = 12),
  row.names = paste0("AC", 1:36, "-1")
)
cells$cell_type[5] <- NA
counts <- matrix(rpois(30 * 36, rgamma(90, 0.6, 0.1)), 30, dimnames = list(genes, rownames(cells)))
counts["G2", cells$subject == "b"] <- 0L
sparse <- as(counts + 0, "CsparseMatrix")
logs <- log1p(t(t(sparse) / colSums(sparse)) * 1e4)
bulk <- matrix(rpois(30 * 5, 20 * rowMeans(counts)), 30, dimnames = list(genes, paste0("s-", 1:5)))
sheet <- data.frame(
  age = c(50L, NA, 61L, 47L, 58L), group = factor(c("a", "b", NA, "a", "b")),
  fresh = c(TRUE, FALSE, NA, TRUE, TRUE), day = as.Date("2020-01-30") + c(0:3, NA),
  row.names = colnames(bulk)
)
about <- data.frame(ensembl = sprintf("ENSG%011d", 1:30), row.names = genes)
seurat <- CreateSeuratObject(sparse, meta.data = cells)

if (is_old) {
  saveRDS(SetAssayData(seurat, "data", logs), "seurat_3.rds", version = 2)
  quit()
}
if (packageVersion("SeuratObject") >= "5") {
  LayerData(seurat, "data") <- logs
  saveRDS(seurat, "seurat_5.rds")
  # Merged samples keep a layer each, with only the genes that each has.
  parts <- lapply(split(rownames(cells), cells$subject), function(own) {
    kept <- genes != "G2" | cells[own[1], "subject"] != "b"
    CreateSeuratObject(sparse[kept, own], meta.data = cells[own, ])
  })
  saveRDS(merge(parts[[1]], parts[-1]), "seurat_5_merged.rds")
  quit()
}

suppressMessages({library(SingleCellExperiment); library(Biobase); library(edgeR)})
write.csv(counts, "counts.csv")
write.csv(cells, "cells.csv", na = "", fileEncoding = "UTF-8")
write.csv(bulk, "bulk.csv")
write.csv(sheet, "sheet.csv", na = "")

seurat <- SetAssayData(seurat, "data", logs)
seurat[["RNA"]][["ensembl"]] <- about$ensembl
Idents(seurat) <- "cell_type"
# Analyses leave functions, environments and bytes in an object.
seurat@misc <- list(f = compiler::cmpfun(function(x) x + 1), raw = as.raw(1:3), e = baseenv(),
                    package = as.environment("package:stats"), namespace = .BaseNamespaceEnv)
suppressWarnings(saveRDS(seurat, "seurat_4.rds"))
seurat@misc <- list()
seurat[["ADT"]] <- CreateAssayObject(sparse[1:3, ] + 1)
saveRDS(seurat, "seurat_two_assays.rds")

experiment <- SingleCellExperiment(list(logcounts = logs, counts = sparse), colData = cells, rowData = about)
experiment$subject <- Rle(experiment$subject)
saveRDS(experiment, "single_cell_experiment.rds")
saveRDS(ExpressionSet(counts, AnnotatedDataFrame(cells), AnnotatedDataFrame(about)),
        "cells_expression_set.rds", compress = "xz")
saveRDS(sparse, "dgC.rds", compress = FALSE)
saveRDS(as(sparse, "TsparseMatrix"), "dgT.rds")
saveRDS(as(sparse, "RsparseMatrix"), "dgR.rds")
saveRDS(t(sparse), "dgC_transposed.rds")
saveRDS(counts, "dense.rds")
save(sparse, cells, file = "cells.RData", compress = "bzip2")

saveRDS(bulk, "bulk_matrix.rds")
saveRDS(as.data.frame(bulk), "bulk_frame.rds")
saveRDS(data.frame(bulk, gene = genes, row.names = NULL, check.names = FALSE), "bulk_genes_last.rds")
saveRDS(SummarizedExperiment(list(bulk), colData = sheet), "summarized_experiment.rds")
ranges <- GRanges("1", IRanges(1:30, width = 5, names = genes), ensembl = about$ensembl)
saveRDS(SummarizedExperiment(list(tpm = bulk / 7, counts = bulk), rowRanges = ranges), "ranged_experiment.rds")
saveRDS(ExpressionSet(bulk, AnnotatedDataFrame(sheet)), "expression_set.rds")
saveRDS(DGEList(bulk, genes = about), "dge_list.rds")
saveRDS(list(abundance = bulk / 7, counts = bulk + 0, length = bulk + 900, from = "no"), "tximport.rds")
save(bulk, sheet, seurat, file = "study.RData")
saveRDS(genes[3:5], "genes.rds")
saveRDS(c(neuron = 2.5, glia = 1), "sizes.rds")
saveRDS(lm(age ~ 1, sheet)$call, "call.rds")
