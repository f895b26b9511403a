"""The `model` block."""

from harness.specs.fields import (
    IGNORED_IN_TF2,
    Table,
    changed,
    honoured,
    idle,
    refused,
    same_either_way,
)

_IN_PLACE = "batch-norm statistics are always updated in place"

_SHARED: Table = {
    **honoured("DetectionModel", "ssd faster_rcnn"),
    **refused("DetectionModel", "center_net experimental_model"),
    **honoured(
        "ImageResizer",
        "keep_aspect_ratio_resizer fixed_shape_resizer identity_resizer conditional_shape_resizer"
        " pad_to_multiple_resizer",
    ),
    **honoured(
        "KeepAspectRatioResizer",
        "min_dimension max_dimension resize_method pad_to_max_dimension convert_to_grayscale"
        " per_channel_pad_value",
    ),
    **honoured("FixedShapeResizer", "height width resize_method convert_to_grayscale"),
    **honoured(
        "ConditionalShapeResizer", "condition size_threshold resize_method convert_to_grayscale"
    ),
    **honoured("PadToMultipleResizer", "multiple convert_to_grayscale"),
    **honoured("FeaturePyramidNetworks", "min_level max_level additional_layer_depth"),
    **honoured(
        "Hyperparams",
        "regularizer initializer activation batch_norm sync_batch_norm force_use_bias",
    ),
    **same_either_way("Hyperparams", "op"),
    **idle("Hyperparams", "regularize_depthwise", IGNORED_IN_TF2),
    **refused("Hyperparams", "group_norm"),
    **honoured("Regularizer", "l1_regularizer l2_regularizer"),
    **honoured("L1Regularizer", "weight"),
    **honoured("L2Regularizer", "weight"),
    **honoured(
        "Initializer",
        "truncated_normal_initializer variance_scaling_initializer random_normal_initializer",
    ),
    **refused("Initializer", "keras_initializer_by_name"),
    **honoured("TruncatedNormalInitializer", "mean stddev"),
    **honoured("RandomNormalInitializer", "mean stddev"),
    **honoured("VarianceScalingInitializer", "factor uniform mode"),
    **honoured("BatchNorm", "decay center scale epsilon"),
    **idle(
        "BatchNorm", "train", f"{IGNORED_IN_TF2}; use freeze_batchnorm", "warning", agreeing=(True,)
    ),
    **honoured(
        "AnchorGenerator", "multiscale_anchor_generator ssd_anchor_generator grid_anchor_generator"
    ),
    **refused("AnchorGenerator", "flexible_grid_anchor_generator"),
    **honoured(
        "MultiscaleAnchorGenerator",
        "min_level max_level anchor_scale aspect_ratios scales_per_octave normalize_coordinates",
    ),
    **honoured(
        "BoxPredictor",
        "weight_shared_convolutional_box_predictor convolutional_box_predictor"
        " mask_rcnn_box_predictor",
    ),
    **refused("BoxPredictor", "rfcn_box_predictor"),
    **honoured("PostProcessing", "batch_non_max_suppression score_converter logit_scale"),
    **refused("PostProcessing", "calibration_config"),
    **honoured(
        "BatchNonMaxSuppression",
        "score_threshold iou_threshold max_detections_per_class max_total_detections",
    ),
    **same_either_way(
        "BatchNonMaxSuppression", "use_static_shapes use_partitioned_nms use_cpu_nms"
    ),
    **refused(
        "BatchNonMaxSuppression",
        "use_class_agnostic_nms max_classes_per_detection soft_nms_sigma use_combined_nms"
        " change_coordinate_frame use_hard_nms",
    ),
    **honoured("ClassificationLoss", "weighted_sigmoid_focal weighted_sigmoid weighted_softmax"),
    **refused(
        "ClassificationLoss",
        "bootstrapped_sigmoid weighted_logits_softmax penalty_reduced_logistic_focal_loss"
        " weighted_dice_classification_loss",
    ),
    **honoured("SigmoidFocalClassificationLoss", "gamma alpha"),
    **honoured("WeightedSoftmaxClassificationLoss", "logit_scale"),
    **idle("SigmoidFocalClassificationLoss", "anchorwise_output", IGNORED_IN_TF2),
    **idle("WeightedSigmoidClassificationLoss", "anchorwise_output", IGNORED_IN_TF2),
    **idle("WeightedSoftmaxClassificationLoss", "anchorwise_output", IGNORED_IN_TF2),
}

_SSD: Table = {
    **honoured(
        "Ssd",
        "num_classes image_resizer feature_extractor box_coder matcher similarity_calculator"
        " box_predictor anchor_generator post_processing loss normalize_loss_by_num_matches"
        " encode_background_as_zeros negative_class_weight normalize_loc_loss_by_codesize"
        " freeze_batchnorm add_background_class",
    ),
    **idle("Ssd", "inplace_batchnorm_update", _IN_PLACE, agreeing=(True,)),
    **refused(
        "Ssd",
        "use_confidences_as_targets implicit_example_weight explicit_background_class"
        " mask_head_config return_raw_detections_during_predict",
    ),
    **honoured(
        "SsdFeatureExtractor",
        "type depth_multiplier min_depth conv_hyperparams pad_to_multiple use_explicit_padding"
        " use_depthwise override_base_feature_extractor_hyperparams fpn bifpn num_layers",
    ),
    **refused(
        "SsdFeatureExtractor",
        "replace_preprocessor_with_placeholder spaghettinet_arch_name use_hardswish",
    ),
    **honoured(
        "BidirectionalFeaturePyramidNetworks",
        "min_level max_level num_iterations num_filters combine_method",
    ),
    **same_either_way("BidirectionalFeaturePyramidNetworks", "use_native_resize_op"),
    **honoured(
        "SsdAnchorGenerator",
        "num_layers min_scale max_scale scales aspect_ratios interpolated_scale_aspect_ratio"
        " reduce_boxes_in_lowest_layer base_anchor_height base_anchor_width height_stride"
        " width_stride height_offset width_offset",
    ),
    **honoured("BoxCoder", "faster_rcnn_box_coder"),
    **refused("BoxCoder", "mean_stddev_box_coder square_box_coder keypoint_box_coder"),
    **honoured("FasterRcnnBoxCoder", "y_scale x_scale height_scale width_scale"),
    **honoured("Matcher", "argmax_matcher"),
    **refused("Matcher", "bipartite_matcher"),
    **honoured(
        "ArgMaxMatcher",
        "matched_threshold unmatched_threshold ignore_thresholds negatives_lower_than_unmatched"
        " force_match_for_each_row",
    ),
    **same_either_way("ArgMaxMatcher", "use_matmul_gather"),
    **honoured("RegionSimilarityCalculator", "iou_similarity"),
    **refused(
        "RegionSimilarityCalculator",
        "neg_sq_dist_similarity ioa_similarity thresholded_iou_similarity",
    ),
    **honoured(
        "WeightSharedConvolutionalBoxPredictor",
        "conv_hyperparams depth num_layers_before_predictor kernel_size class_prediction_bias_init"
        " share_prediction_tower use_depthwise apply_conv_hyperparams_to_heads"
        " apply_conv_hyperparams_pointwise use_dropout dropout_keep_probability",
    ),
    **refused(
        "WeightSharedConvolutionalBoxPredictor",
        "box_code_size score_converter box_encodings_clip_range",
    ),
    **honoured(
        "ConvolutionalBoxPredictor",
        "conv_hyperparams min_depth max_depth num_layers_before_predictor use_dropout"
        " dropout_keep_probability kernel_size class_prediction_bias_init use_depthwise",
    ),
    **refused(
        "ConvolutionalBoxPredictor",
        "box_code_size apply_sigmoid_to_scores box_encodings_clip_range",
    ),
    **honoured(
        "Loss",
        "localization_loss classification_loss classification_weight localization_weight"
        " hard_example_miner",
    ),
    **refused(
        "Loss",
        "random_example_sampler equalization_loss expected_loss_weights min_num_negative_samples"
        " desired_negative_sampling_ratio",
    ),
    **honoured(
        "HardExampleMiner",
        "num_hard_examples iou_threshold loss_type max_negatives_per_positive"
        " min_negatives_per_image",
    ),
    **honoured("LocalizationLoss", "weighted_smooth_l1 weighted_l2"),
    **refused("LocalizationLoss", "weighted_iou l1_localization_loss weighted_giou"),
    **honoured("WeightedSmoothL1LocalizationLoss", "delta"),
    **idle("WeightedSmoothL1LocalizationLoss", "anchorwise_output", IGNORED_IN_TF2),
    **idle("WeightedL2LocalizationLoss", "anchorwise_output", IGNORED_IN_TF2),
}

_FASTER_RCNN: Table = {
    **honoured(
        "FasterRcnn",
        "num_classes image_resizer feature_extractor first_stage_anchor_generator"
        " first_stage_atrous_rate first_stage_box_predictor_conv_hyperparams"
        " first_stage_box_predictor_kernel_size first_stage_box_predictor_depth"
        " first_stage_minibatch_size first_stage_positive_balance_fraction"
        " first_stage_nms_score_threshold first_stage_nms_iou_threshold first_stage_max_proposals"
        " first_stage_localization_loss_weight first_stage_objectness_loss_weight"
        " initial_crop_size maxpool_kernel_size maxpool_stride second_stage_box_predictor"
        " second_stage_batch_size second_stage_balance_fraction second_stage_post_processing"
        " second_stage_localization_loss_weight second_stage_classification_loss_weight"
        " second_stage_classification_loss clip_anchors_to_image",
    ),
    **same_either_way(
        "FasterRcnn",
        "use_matmul_gather_in_matcher use_static_shapes use_static_shapes_for_eval"
        " use_partitioned_nms_in_first_stage",
    ),
    **changed(
        "FasterRcnn",
        "use_static_balanced_label_sampler",
        "a sample with too few negatives stays short, where the OD API's static sampler fills it"
        " with surplus positives and unusable rows",
        agreeing=(False,),
    ),
    **idle(
        "FasterRcnn",
        "use_matmul_crop_and_resize",
        "crops are always continuous at the map's edge, as the matmul one is",
        agreeing=(True,),
    ),
    **idle("FasterRcnn", "inplace_batchnorm_update", _IN_PLACE, agreeing=(True,)),
    **idle(
        "FasterRcnn", "resize_masks second_stage_mask_prediction_loss_weight", "there are no masks"
    ),
    **refused(
        "FasterRcnn",
        "number_of_stages hard_example_miner return_raw_detections_during_predict context_config"
        " use_combined_nms_in_first_stage output_final_box_features output_final_box_rpn_features",
    ),
    **honoured(
        "FasterRcnnFeatureExtractor",
        "type first_stage_features_stride batch_norm_trainable conv_hyperparams fpn"
        " override_base_feature_extractor_hyperparams",
    ),
    **idle(
        "FasterRcnnFeatureExtractor",
        "pad_to_multiple",
        "as in the OD API, an FPN's input is always padded to 32",
        agreeing=(32,),
    ),
    **honoured(
        "GridAnchorGenerator",
        "height width height_stride width_stride height_offset width_offset scales aspect_ratios",
    ),
    **honoured(
        "MaskRCNNBoxPredictor",
        "fc_hyperparams use_dropout dropout_keep_probability share_box_across_classes",
    ),
    **idle(
        "MaskRCNNBoxPredictor",
        "conv_hyperparams mask_prediction_conv_depth mask_height mask_width"
        " mask_prediction_num_conv_layers masks_are_class_agnostic convolve_then_upsample_masks",
        "there are no masks",
    ),
    **refused("MaskRCNNBoxPredictor", "box_code_size predict_instance_masks predict_keypoints"),
}

STATUS: Table = _SHARED | _SSD | _FASTER_RCNN
