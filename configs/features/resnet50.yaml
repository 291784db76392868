# The pooled features of a frozen backbone, extracted once into data_dir/werm-cache.
_target_: werm.data.backbone.Backbone
model: resnet50.tv_in1k  # any timm model; the default has torchvision's V1 weights
path: null  # a local file of the weights; null downloads them from the Hugging Face hub
size: null  # the side of the input in pixels; null uses the model's, which is 224 for the default
transform: auto  # resize, as in the paper, or model for the model's own crop; auto resizes only for the default model
precision: auto  # bf16 or 32; auto uses bf16 if the hardware supports it
