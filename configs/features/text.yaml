# A table's columns, with free text embedded once by a frozen sentence model. Needs werm[text].
_target_: werm.data.sentences.SentenceFeatures
model: sentence-transformers/all-MiniLM-L6-v2  # any Sentence Transformers model on the Hugging Face hub
path: null  # a local directory of such a model; null downloads features.model
