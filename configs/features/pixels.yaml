# Pixel values divided by 255, for small images of equal size.
_target_: werm.data.features.Pixels
