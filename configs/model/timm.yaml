# A timm model with a new linear head, for features=pixels. All of its weights are trained.
_target_: werm.models.timm_classifier.TimmClassifier
architecture: resnet18  # a name from timm.list_models(), optionally with a tag, such as resnet18.a1_in1k
pretrained: false  # start from pretrained weights; false starts from random ones
weights_path: null  # a local file of the pretrained weights; null downloads them from the Hugging Face hub
size: null  # the side in pixels to which images are resized; null keeps their size
drop_rate: null  # the dropout probability before the head; null uses the architecture's
drop_path_rate: null  # the probability of skipping a residual branch; null uses the architecture's
