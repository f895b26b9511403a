"""What becomes of every field: honoured, without effect, changed on purpose, or refused."""

from harness.specs import augmentations
from harness.specs.architectures import ARCHITECTURES
from harness.specs.fields import (
    IGNORED_IN_TF2,
    Table,
    changed,
    honoured,
    no_effect,
    refused,
    same_either_way,
)

_MODEL: Table = {
    **refused("DetectionModel", "experimental_model"),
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
    **no_effect("Hyperparams", "regularize_depthwise", IGNORED_IN_TF2),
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
    **no_effect(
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
    **no_effect("SigmoidFocalClassificationLoss", "anchorwise_output", IGNORED_IN_TF2),
    **no_effect("WeightedSigmoidClassificationLoss", "anchorwise_output", IGNORED_IN_TF2),
    **no_effect("WeightedSoftmaxClassificationLoss", "anchorwise_output", IGNORED_IN_TF2),
}

for _architecture in ARCHITECTURES.values():
    # Where it reads a shared message otherwise, that holds for its own configs alone.
    _MODEL = _architecture.status | _MODEL | honoured("DetectionModel", _architecture.name)

_TRAINING: Table = {
    **honoured(
        "TrainEvalPipelineConfig",
        "model train_config train_input_reader eval_config eval_input_reader harness",
    ),
    **no_effect(
        "TrainEvalPipelineConfig",
        "graph_rewriter",
        "the model stays in float, as in the OD API on TensorFlow 2; "
        "for an 8-bit model, use harness export --tflite int8",
        "warning",
    ),
    **honoured(
        "HarnessConfig",
        "seed backbone_variant micro_batch_size batch_schedule class_balanced aspect_buckets"
        " bifpn_skips_equal_widths later_classes"
        " learning_rate_scaling base_batch_size repeat_factor_threshold early_stopping"
        " full_size_decoding model_garden_backbone tune extensions tiles",
    ),
    **honoured("HarnessConfig", "weight_decay parameter_groups"),
    **honoured("HarnessConfig.ParameterGroup", "variables learning_rate_factor weight_decay"),
    **honoured("HarnessConfig.Tiles", "height width overlap"),
    **honoured("HarnessConfig.Extension", "step end_step start_rate peak_rate"),
    **honoured("HarnessConfig.LaterClass", "name id scored_as"),
    **honoured("HarnessConfig.BatchStage", "step batch_size"),
    **honoured("HarnessConfig.ClassBalanced", "classes_per_batch examples_per_class"),
    **honoured("HarnessConfig.EarlyStopping", "patience"),
    **honoured(
        "TrainConfig",
        "batch_size data_augmentation_options optimizer gradient_clipping_by_norm num_steps"
        " fine_tune_checkpoint fine_tune_checkpoint_type from_detection_checkpoint"
        " load_all_detection_checkpoint_vars add_regularization_loss freeze_variables"
        " update_trainable_variables",
    ),
    **changed(
        "TrainConfig",
        "use_bfloat16",
        "it turns on mixed precision on GPUs that have it, where the OD API needs a TPU",
        agreeing=(False,),
    ),
    **no_effect(
        "TrainConfig",
        "startup_delay_steps batch_queue_capacity num_batch_queue_threads prefetch_queue_capacity"
        " keep_checkpoint_every_n_hours summarize_gradients retain_original_images",
        IGNORED_IN_TF2,
    ),
    **no_effect("TrainConfig", "sync_replicas", "replicas are always in step", agreeing=(True,)),
    **no_effect("TrainConfig", "replicas_to_aggregate", "--gpus sets the number of replicas"),
    **same_either_way(
        "TrainConfig", "unpad_groundtruth_tensors run_fine_tune_checkpoint_dummy_computation"
    ),
    **no_effect(
        "TrainConfig",
        "max_number_of_boxes",
        "as in the OD API, the one that counts is in train_input_reader",
        agreeing=(100,),
    ),
    **no_effect(
        "TrainConfig",
        "bias_grad_multiplier",
        f"biases train at the same rate as the rest; {IGNORED_IN_TF2}",
        "warning",
        agreeing=(0, 1),
    ),
    **no_effect(
        "TrainConfig",
        "fine_tune_checkpoint_version",
        "the checkpoint itself shows its version",
        agreeing=(2,),
    ),
    **refused("TrainConfig", "merge_multiple_label_boxes use_multiclass_scores"),
    **honoured(
        "Optimizer",
        "rms_prop_optimizer momentum_optimizer adam_optimizer use_moving_average"
        " moving_average_decay",
    ),
    **honoured("MomentumOptimizer", "learning_rate momentum_optimizer_value"),
    **honoured("AdamOptimizer", "learning_rate epsilon"),
    **honoured("RMSPropOptimizer", "learning_rate momentum_optimizer_value epsilon"),
    **changed(
        "RMSPropOptimizer",
        "decay",
        "it is the averaging factor rho, as in TensorFlow 1; "
        "the OD API on TensorFlow 2 mistakes it for a decay of the learning rate",
    ),
    **honoured(
        "LearningRate",
        "constant_learning_rate exponential_decay_learning_rate manual_step_learning_rate"
        " cosine_decay_learning_rate",
    ),
    **honoured("ConstantLearningRate", "learning_rate"),
    **honoured(
        "ExponentialDecayLearningRate",
        "initial_learning_rate decay_steps decay_factor staircase burnin_learning_rate"
        " burnin_steps min_learning_rate",
    ),
    **honoured("ManualStepLearningRate", "initial_learning_rate schedule warmup"),
    **honoured("ManualStepLearningRate.LearningRateSchedule", "step learning_rate"),
    **honoured(
        "CosineDecayLearningRate",
        "learning_rate_base total_steps warmup_learning_rate warmup_steps hold_base_rate_steps",
    ),
}

_ONCE = "every image is scored once"

_INPUT_AND_EVALUATION: Table = {
    **honoured(
        "InputReader",
        "label_map_path tf_record_input_reader shuffle max_number_of_boxes sample_1_of_n_examples"
        " sample_from_datasets_weights load_instance_masks mask_type num_keypoints",
    ),
    **honoured("TFRecordInputReader", "input_path"),
    **no_effect(
        "InputReader",
        "queue_capacity min_after_dequeue num_readers shuffle_buffer_size prefetch_size"
        " filenames_shuffle_buffer_size num_parallel_map_calls read_block_length"
        " num_parallel_batches num_prefetch_batches",
        "records are read by id, with no queue or shuffle buffer to tune",
    ),
    **no_effect("InputReader", "name use_display_name include_source_id", IGNORED_IN_TF2),
    **no_effect("InputReader", "keypoint_type_weight", IGNORED_IN_TF2, "warning", agreeing=(1,)),
    **no_effect(
        "InputReader",
        "use_keypoint_label_map",
        f"keypoints are read by their places, and not by their text; {IGNORED_IN_TF2}",
        "warning",
        agreeing=(False,),
    ),
    **no_effect("InputReader", "drop_remainder", "no record is ever dropped to fill a batch"),
    **no_effect("InputReader", "num_epochs", f"num_steps sets the length; {IGNORED_IN_TF2}"),
    **refused(
        "InputReader",
        "external_input_reader num_additional_channels"
        " load_multiclass_scores load_context_features input_type"
        " expand_labels_hierarchy load_dense_pose frame_index load_track_id"
        " load_context_image_ids load_keypoint_depth_features",
    ),
    **no_effect("eval_input_reader", "num_epochs", _ONCE, agreeing=(1,)),
    **no_effect("eval_input_reader", "shuffle", _ONCE, agreeing=(False,)),
    **no_effect("eval_input_reader", "sample_from_datasets_weights", _ONCE),
    **changed(
        "eval_input_reader",
        "max_number_of_boxes",
        "evaluation uses all of an image's boxes, where the OD API cuts them",
    ),
    **honoured(
        "EvalConfig",
        "batch_size use_moving_averages num_visualizations min_score_threshold"
        " max_num_boxes_to_visualize metrics_set include_metrics_per_category"
        " all_metrics_per_category parameterized_metric keypoint_edge",
    ),
    **honoured("ParameterizedMetric", "coco_keypoint_metrics"),
    **honoured("CocoKeypointMetrics", "class_label keypoint_label_to_sigmas"),
    **honoured("CocoKeypointMetrics.KeypointLabelToSigmasEntry", "key value"),
    **honoured("KeypointEdge", "start end"),
    **no_effect("EvalConfig", "num_examples max_evals", _ONCE),
    **no_effect(
        "EvalConfig", "save_graph eval_master export_path visualization_export_dir", IGNORED_IN_TF2
    ),
    **no_effect(
        "EvalConfig",
        "eval_instance_masks",
        "as in the OD API, metrics_set alone decides whether masks are scored",
        agreeing=(False,),
    ),
    **no_effect("EvalConfig", "eval_interval_secs", "--eval_every sets the interval, in steps"),
    **no_effect(
        "EvalConfig",
        "skip_scores skip_labels visualize_groundtruth_boxes groundtruth_box_visualization_color"
        " keep_image_id_for_visualization_export retain_original_images",
        "pictures always show labelled detections beside the ground truth",
    ),
    **no_effect(
        "EvalConfig",
        "image_classes_field_map_empty_to_ones",
        "labels of whole images are not read",
        agreeing=(True,),
    ),
    **refused(
        "EvalConfig",
        "ignore_groundtruth recall_lower_bound recall_upper_bound"
        " retain_original_image_additional_channels force_no_resize use_dummy_loss_in_eval"
        " skip_predictions_for_unlabeled_class super_categories",
    ),
}


# By `Message.field`, or by path where one message type plays two parts.
STATUS: Table = _MODEL | _TRAINING | augmentations.STATUS | _INPUT_AND_EVALUATION
