"""The fields of `data_augmentation_options`."""

from harness.specs.fields import Table, changed, honoured, idle, refused

_NO_KEYPOINTS = "keypoints are not read"
_CROP = "min_object_covered min_area max_area overlap_thresh random_coef clip_boxes"
_FREE_CROP = f"{_CROP} min_aspect_ratio max_aspect_ratio"
_PADDED_CROP = f"{_FREE_CROP} min_padded_size_ratio max_padded_size_ratio"

STATUS: Table = {
    **honoured(
        "PreprocessingStep",
        "random_horizontal_flip random_vertical_flip random_rotation90 random_image_scale"
        " random_scale_crop_and_pad_to_square random_crop_image random_crop_to_aspect_ratio"
        " ssd_random_crop ssd_random_crop_fixed_aspect_ratio random_pad_image"
        " random_absolute_pad_image random_crop_pad_image ssd_random_crop_pad"
        " random_adjust_brightness random_adjust_contrast random_adjust_hue"
        " random_adjust_saturation random_distort_color adjust_gamma random_rgb_to_gray"
        " random_pixel_value_scale random_black_patches random_patch_gaussian random_jpeg_quality"
        " random_jitter_boxes",
    ),
    **changed(
        "PreprocessingStep",
        "rgb_to_gray",
        "the grey fills three channels, where the OD API leaves one, because evaluation gives the"
        " model three, in colour",
    ),
    **changed(
        "PreprocessingStep",
        "random_square_crop_by_scale",
        "it keeps the last row and column of pixels, which the OD API turns black",
    ),
    **refused(
        "PreprocessingStep",
        "normalize_image subtract_channel_mean resize_image random_resize_method"
        " random_downscale_to_target_pixels random_self_concat_image autoaugment_image"
        " ssd_random_crop_pad_fixed_aspect_ratio scale_boxes_to_pixel_coordinates"
        " convert_class_logits_to_softmax drop_label_probabilistically remap_labels",
    ),
    **honoured("RandomHorizontalFlip", "probability"),
    **idle("RandomHorizontalFlip", "keypoint_flip_permutation", _NO_KEYPOINTS),
    **honoured("RandomVerticalFlip", "probability"),
    **idle("RandomVerticalFlip", "keypoint_flip_permutation", _NO_KEYPOINTS),
    **honoured("RandomRotation90", "probability"),
    **idle("RandomRotation90", "keypoint_rot_permutation", _NO_KEYPOINTS),
    **honoured("RandomImageScale", "min_scale_ratio max_scale_ratio"),
    **honoured("RandomScaleCropAndPadToSquare", "output_size scale_min scale_max"),
    **honoured("RandomCropImage", _FREE_CROP),
    **honoured("RandomCropToAspectRatio", "aspect_ratio clip_boxes"),
    **changed(
        "RandomCropToAspectRatio",
        "overlap_thresh",
        "at 0, a box outside the crop is dropped with its class, where the OD API keeps the class"
        " and pairs it with another box",
    ),
    **honoured("SSDRandomCrop", "operations"),
    **honoured("SSDRandomCropOperation", _FREE_CROP),
    **honoured("SSDRandomCropFixedAspectRatio", "operations"),
    **changed(
        "SSDRandomCropFixedAspectRatio",
        "aspect_ratio",
        "it also applies when no operations are listed, where the OD API crops squares instead",
        agreeing=(1,),
    ),
    **honoured("SSDRandomCropFixedAspectRatioOperation", _CROP),
    **honoured(
        "RandomPadImage",
        "min_image_height min_image_width max_image_height max_image_width pad_color",
    ),
    **honoured("RandomAbsolutePadImage", "max_height_padding max_width_padding pad_color"),
    **honoured("RandomCropPadImage", f"{_PADDED_CROP} pad_color"),
    **honoured("SSDRandomCropPad", "operations"),
    **honoured("SSDRandomCropPadOperation", f"{_PADDED_CROP} pad_color_r pad_color_g pad_color_b"),
    **honoured("RandomAdjustBrightness", "max_delta"),
    **honoured("RandomAdjustContrast", "min_delta max_delta"),
    **honoured("RandomAdjustHue", "max_delta"),
    **honoured("RandomAdjustSaturation", "min_delta max_delta"),
    **honoured("RandomDistortColor", "color_ordering"),
    **honoured("AdjustGamma", "gamma gain"),
    **honoured("RandomRGBtoGray", "probability"),
    **honoured("RandomPixelValueScale", "minval maxval"),
    **honoured("RandomBlackPatches", "max_black_patches probability size_to_image_ratio"),
    **honoured(
        "RandomPatchGaussian",
        "random_coef min_patch_size max_patch_size min_gaussian_stddev max_gaussian_stddev",
    ),
    **honoured("RandomJpegQuality", "random_coef min_jpeg_quality max_jpeg_quality"),
    **honoured("RandomJitterBoxes", "ratio jitter_mode"),
}
