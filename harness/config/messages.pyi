# Written by protos/build.py, one message to a line. Edit the .proto files, not this.
from google.protobuf.internal import containers as _containers
from google.protobuf.message import Message as _Message

_Scalars = _containers.RepeatedScalarFieldContainer
_Messages = _containers.RepeatedCompositeFieldContainer
_ScalarMap = _containers.ScalarMap
_MessageMap = _containers.MessageMap

class AdamOptimizer(_Message): learning_rate: LearningRate; epsilon: float
class AdjustGamma(_Message): gamma: float; gain: float
class AnchorGenerator(_Message): grid_anchor_generator: GridAnchorGenerator; ssd_anchor_generator: SsdAnchorGenerator; multiscale_anchor_generator: MultiscaleAnchorGenerator; flexible_grid_anchor_generator: FlexibleGridAnchorGenerator
class AnchorGrid(_Message): base_sizes: _Scalars[float]; aspect_ratios: _Scalars[float]; height_stride: int; width_stride: int; height_offset: int; width_offset: int
class ArgMaxMatcher(_Message): matched_threshold: float; unmatched_threshold: float; ignore_thresholds: bool; negatives_lower_than_unmatched: bool; force_match_for_each_row: bool; use_matmul_gather: bool
class AutoAugmentImage(_Message): policy_name: str
class BatchNonMaxSuppression(_Message): score_threshold: float; iou_threshold: float; max_detections_per_class: int; max_total_detections: int; use_static_shapes: bool; use_class_agnostic_nms: bool; max_classes_per_detection: int; soft_nms_sigma: float; use_partitioned_nms: bool; use_combined_nms: bool; change_coordinate_frame: bool; use_hard_nms: bool; use_cpu_nms: bool
class BatchNorm(_Message): decay: float; center: bool; scale: bool; epsilon: float; train: bool
class BidirectionalFeaturePyramidNetworks(_Message): min_level: int; max_level: int; num_iterations: int; num_filters: int; combine_method: str; use_native_resize_op: bool
class BipartiteMatcher(_Message): use_matmul_gather: bool
class BootstrappedSigmoidClassificationLoss(_Message): alpha: float; hard_bootstrap: bool; anchorwise_output: bool
class BoxCoder(_Message): faster_rcnn_box_coder: FasterRcnnBoxCoder; mean_stddev_box_coder: MeanStddevBoxCoder; square_box_coder: SquareBoxCoder; keypoint_box_coder: KeypointBoxCoder
class BoxPredictor(_Message): convolutional_box_predictor: ConvolutionalBoxPredictor; mask_rcnn_box_predictor: MaskRCNNBoxPredictor; rfcn_box_predictor: RfcnBoxPredictor; weight_shared_convolutional_box_predictor: WeightSharedConvolutionalBoxPredictor
class BytesList(_Message): value: _Scalars[bytes]
class CalibrationConfig(_Message): function_approximation: FunctionApproximation; class_id_function_approximations: ClassIdFunctionApproximations; sigmoid_calibration: SigmoidCalibration; class_id_sigmoid_calibrations: ClassIdSigmoidCalibrations; temperature_scaling_calibration: TemperatureScalingCalibration
class CenterNet(_Message): num_classes: int; feature_extractor: CenterNetFeatureExtractor; image_resizer: ImageResizer; object_detection_task: CenterNet_ObjectDetection; object_center_params: CenterNet_ObjectCenterParams; keypoint_label_map_path: str; keypoint_estimation_task: _Messages[CenterNet_KeypointEstimation]; mask_estimation_task: CenterNet_MaskEstimation; densepose_estimation_task: CenterNet_DensePoseEstimation; track_estimation_task: CenterNet_TrackEstimation; temporal_offset_task: CenterNet_TemporalOffsetEstimation; use_depthwise: bool; deepmac_mask_estimation: CenterNet_DeepMACMaskEstimation; compute_heatmap_sparse: bool; post_processing: PostProcessing; output_prediction_dict: bool
class CenterNetFeatureExtractor(_Message): type: str; channel_means: _Scalars[float]; channel_stds: _Scalars[float]; bgr_ordering: bool; use_depthwise: bool; depth_multiplier: float; use_separable_conv: bool; upsampling_interpolation: str
class CenterNet_DeepMACMaskEstimation(_Message): classification_loss: ClassificationLoss; task_loss_weight: float; dim: int; pixel_embedding_dim: int; allowed_masked_classes_ids: _Scalars[int]; mask_size: int; use_xy: bool; network_type: str; use_instance_embedding: bool; num_init_channels: int; predict_full_resolution_masks: bool; postprocess_crop_size: int; max_roi_jitter_ratio: float; jitter_mode: int; box_consistency_loss_weight: float; color_consistency_threshold: float; feature_consistency_threshold: float; color_consistency_dilation: int; feature_consistency_dilation: int; color_consistency_loss_weight: float; feature_consistency_loss_weight: float; box_consistency_loss_normalize: int; box_consistency_tightness: bool; color_consistency_warmup_steps: int; feature_consistency_warmup_steps: int; color_consistency_warmup_start: int; feature_consistency_warmup_start: int; use_only_last_stage: bool; augmented_self_supervision_max_translation: float; augmented_self_supervision_flip_probability: float; augmented_self_supervision_loss_weight: float; augmented_self_supervision_warmup_start: int; augmented_self_supervision_warmup_steps: int; augmented_self_supervision_loss: int; augmented_self_supervision_scale_min: float; augmented_self_supervision_scale_max: float; pointly_supervised_keypoint_loss_weight: float; ignore_per_class_box_overlap: bool; feature_consistency_type: int; feature_consistency_comparison: int; mask_num_subsamples: int
class CenterNet_DensePoseEstimation(_Message): task_loss_weight: float; class_id: int; loss: Loss; num_parts: int; part_loss_weight: float; coordinate_loss_weight: float; upsample_to_input_res: bool; heatmap_bias_init: float
class CenterNet_KeypointEstimation(_Message): task_name: str; task_loss_weight: float; loss: Loss; keypoint_class_name: str; keypoint_label_to_std: _ScalarMap[str, float]; keypoint_regression_loss_weight: float; keypoint_heatmap_loss_weight: float; keypoint_offset_loss_weight: float; heatmap_bias_init: float; keypoint_candidate_score_threshold: float; num_candidates_per_keypoint: int; peak_max_pool_kernel_size: int; unmatched_keypoint_score: float; box_scale: float; candidate_search_scale: float; candidate_ranking_mode: str; offset_peak_radius: int; per_keypoint_offset: bool; predict_depth: bool; per_keypoint_depth: bool; keypoint_depth_loss_weight: float; score_distance_offset: float; clip_out_of_frame_keypoints: bool; rescore_instances: bool; heatmap_head_params: CenterNet_PredictionHeadParams; offset_head_params: CenterNet_PredictionHeadParams; regress_head_params: CenterNet_PredictionHeadParams; score_distance_multiplier: float; std_dev_multiplier: float; rescoring_threshold: float; gaussian_denom_ratio: float; argmax_postprocessing: bool
class CenterNet_MaskEstimation(_Message): task_loss_weight: float; classification_loss: ClassificationLoss; heatmap_bias_init: float; mask_height: int; mask_width: int; score_threshold: float; mask_head_params: CenterNet_PredictionHeadParams
class CenterNet_ObjectCenterParams(_Message): object_center_loss_weight: float; classification_loss: ClassificationLoss; heatmap_bias_init: float; min_box_overlap_iou: float; max_box_predictions: int; use_labeled_classes: bool; keypoint_weights_for_center: _Scalars[float]; center_head_params: CenterNet_PredictionHeadParams; peak_max_pool_kernel_size: int
class CenterNet_ObjectDetection(_Message): task_loss_weight: float; offset_loss_weight: float; scale_loss_weight: float; localization_loss: LocalizationLoss; scale_head_params: CenterNet_PredictionHeadParams; offset_head_params: CenterNet_PredictionHeadParams
class CenterNet_PredictionHeadParams(_Message): num_filters: _Scalars[int]; kernel_sizes: _Scalars[int]
class CenterNet_TemporalOffsetEstimation(_Message): task_loss_weight: float; localization_loss: LocalizationLoss
class CenterNet_TrackEstimation(_Message): task_loss_weight: float; num_track_ids: int; reid_embed_size: int; num_fc_layers: int; classification_loss: ClassificationLoss
class ClassIdFunctionApproximations(_Message): class_id_xy_pairs_map: _MessageMap[int, XYPairs]
class ClassIdSigmoidCalibrations(_Message): class_id_sigmoid_parameters_map: _MessageMap[int, SigmoidParameters]
class ClassificationLoss(_Message): weighted_sigmoid: WeightedSigmoidClassificationLoss; weighted_softmax: WeightedSoftmaxClassificationLoss; bootstrapped_sigmoid: BootstrappedSigmoidClassificationLoss; weighted_sigmoid_focal: SigmoidFocalClassificationLoss; weighted_logits_softmax: WeightedSoftmaxClassificationAgainstLogitsLoss; penalty_reduced_logistic_focal_loss: PenaltyReducedLogisticFocalLoss; weighted_dice_classification_loss: WeightedDiceClassificationLoss
class CocoKeypointMetrics(_Message): class_label: str; keypoint_label_to_sigmas: _ScalarMap[str, float]
class ConditionalShapeResizer(_Message): condition: int; size_threshold: int; resize_method: int; convert_to_grayscale: bool; INVALID: int; GREATER: int; SMALLER: int
class ConstantLearningRate(_Message): learning_rate: float
class Context(_Message): max_num_context_features: int; attention_bottleneck_dimension: int; attention_temperature: float; context_feature_length: int; use_self_attention: bool; use_long_term_attention: bool; self_attention_in_sequence: bool; num_attention_heads: int; attention_position: int; num_attention_layers: int
class ConvertClassLogitsToSoftmax(_Message): temperature: float
class ConvolutionalBoxPredictor(_Message): conv_hyperparams: Hyperparams; min_depth: int; max_depth: int; num_layers_before_predictor: int; use_dropout: bool; dropout_keep_probability: float; kernel_size: int; box_code_size: int; apply_sigmoid_to_scores: bool; class_prediction_bias_init: float; use_depthwise: bool; box_encodings_clip_range: ConvolutionalBoxPredictor_BoxEncodingsClipRange
class ConvolutionalBoxPredictor_BoxEncodingsClipRange(_Message): min: float; max: float
class CosineDecayLearningRate(_Message): learning_rate_base: float; total_steps: int; warmup_learning_rate: float; warmup_steps: int; hold_base_rate_steps: int
class DFine(_Message): num_classes: int; image_resizer: ImageResizer; feature_extractor: DFine_FeatureExtractor; encoder: DFine_Encoder; decoder: DFine_Decoder; num_queries: int; max_detections: int; denoising: DFine_Denoising; matcher: DFine_Matcher; loss: DFine_Loss; sync_batch_norm: bool; freeze_batchnorm: bool
class DFine_Decoder(_Message): hidden_size: int; num_layers: int; num_heads: int; feed_forward_size: int; num_points: _Scalars[int]; num_bins: int; quality_size: int
class DFine_Denoising(_Message): num_queries: int; label_noise_ratio: float; box_noise_scale: float
class DFine_Encoder(_Message): hidden_size: int; num_layers: int; num_heads: int; feed_forward_size: int; fusion_size: int; fusion_blocks: int; positions_by_row: bool
class DFine_FeatureExtractor(_Message): type: str; stem_widths: _Scalars[int]; stage: _Messages[DFine_Stage]; learnable_affine: bool; channel_means: _Scalars[float]; channel_stds: _Scalars[float]
class DFine_Loss(_Message): classification_weight: float; l1_weight: float; giou_weight: float; distribution_weight: float; distillation_weight: float; alpha: float; gamma: float
class DFine_Matcher(_Message): class_cost: float; l1_cost: float; giou_cost: float; alpha: float; gamma: float
class DFine_Stage(_Message): inner_width: int; width: int; num_blocks: int; num_layers: int; kernel_size: int; light: bool
class DetectionModel(_Message): faster_rcnn: FasterRcnn; ssd: Ssd; experimental_model: ExperimentalModel; center_net: CenterNet; detr: Detr; d_fine: DFine
class Detr(_Message): num_classes: int; image_resizer: ImageResizer; feature_extractor: Detr_FeatureExtractor; num_queries: int; hidden_size: int; encoder: Detr_Stack; decoder: Detr_Stack; dropout: float; attention_dropout: float; activation_dropout: float; freeze_batchnorm: bool; normalize_between_layers: bool; matcher: Detr_Matcher; loss: Detr_Loss; boxes_span_padding: bool
class Detr_FeatureExtractor(_Message): type: str; depth_multiplier: float; channel_means: _Scalars[float]; channel_stds: _Scalars[float]
class Detr_Loss(_Message): classification_weight: float; l1_weight: float; giou_weight: float; background_weight: float; auxiliary: bool
class Detr_Matcher(_Message): class_cost: float; l1_cost: float; giou_cost: float
class Detr_Stack(_Message): num_layers: int; num_heads: int; feed_forward_size: int
class DropLabelProbabilistically(_Message): label: int; drop_probability: float
class EvalConfig(_Message): num_visualizations: int; num_examples: int; eval_interval_secs: int; max_evals: int; save_graph: bool; visualization_export_dir: str; eval_master: str; metrics_set: _Scalars[str]; export_path: str; ignore_groundtruth: bool; use_moving_averages: bool; eval_instance_masks: bool; min_score_threshold: float; max_num_boxes_to_visualize: int; skip_scores: bool; skip_labels: bool; visualize_groundtruth_boxes: bool; groundtruth_box_visualization_color: str; keep_image_id_for_visualization_export: bool; retain_original_images: bool; include_metrics_per_category: bool; batch_size: int; recall_lower_bound: float; recall_upper_bound: float; retain_original_image_additional_channels: bool; force_no_resize: bool; use_dummy_loss_in_eval: bool; parameterized_metric: _Messages[ParameterizedMetric]; keypoint_edge: _Messages[KeypointEdge]; skip_predictions_for_unlabeled_class: bool; super_categories: _ScalarMap[str, str]; all_metrics_per_category: bool; image_classes_field_map_empty_to_ones: bool
class Example(_Message): features: Features
class ExperimentalModel(_Message): name: str
class ExponentialDecayLearningRate(_Message): initial_learning_rate: float; decay_steps: int; decay_factor: float; staircase: bool; burnin_learning_rate: float; burnin_steps: int; min_learning_rate: float
class ExternalInputReader(_Message): ...
class FasterRcnn(_Message): number_of_stages: int; num_classes: int; image_resizer: ImageResizer; feature_extractor: FasterRcnnFeatureExtractor; first_stage_anchor_generator: AnchorGenerator; first_stage_atrous_rate: int; first_stage_box_predictor_conv_hyperparams: Hyperparams; first_stage_box_predictor_kernel_size: int; first_stage_box_predictor_depth: int; first_stage_minibatch_size: int; first_stage_positive_balance_fraction: float; first_stage_nms_score_threshold: float; first_stage_nms_iou_threshold: float; first_stage_max_proposals: int; first_stage_localization_loss_weight: float; first_stage_objectness_loss_weight: float; initial_crop_size: int; maxpool_kernel_size: int; maxpool_stride: int; second_stage_box_predictor: BoxPredictor; second_stage_batch_size: int; second_stage_balance_fraction: float; second_stage_post_processing: PostProcessing; second_stage_localization_loss_weight: float; second_stage_classification_loss_weight: float; second_stage_mask_prediction_loss_weight: float; hard_example_miner: HardExampleMiner; second_stage_classification_loss: ClassificationLoss; inplace_batchnorm_update: bool; use_matmul_crop_and_resize: bool; clip_anchors_to_image: bool; use_matmul_gather_in_matcher: bool; use_static_balanced_label_sampler: bool; use_static_shapes: bool; resize_masks: bool; use_static_shapes_for_eval: bool; use_partitioned_nms_in_first_stage: bool; return_raw_detections_during_predict: bool; use_combined_nms_in_first_stage: bool; context_config: Context; output_final_box_features: bool; output_final_box_rpn_features: bool
class FasterRcnnBoxCoder(_Message): y_scale: float; x_scale: float; height_scale: float; width_scale: float
class FasterRcnnFeatureExtractor(_Message): type: str; first_stage_features_stride: int; batch_norm_trainable: bool; conv_hyperparams: Hyperparams; override_base_feature_extractor_hyperparams: bool; pad_to_multiple: int; fpn: FeaturePyramidNetworks
class Feature(_Message): bytes_list: BytesList; float_list: FloatList; int64_list: Int64List
class FeaturePyramidNetworks(_Message): min_level: int; max_level: int; additional_layer_depth: int
class Features(_Message): feature: _MessageMap[str, Feature]
class FixedShapeResizer(_Message): height: int; width: int; resize_method: int; convert_to_grayscale: bool
class FlexibleGridAnchorGenerator(_Message): anchor_grid: _Messages[AnchorGrid]; normalize_coordinates: bool
class FloatList(_Message): value: _Scalars[float]
class FunctionApproximation(_Message): x_y_pairs: XYPairs
class GraphRewriter(_Message): quantization: Quantization
class GridAnchorGenerator(_Message): height: int; width: int; height_stride: int; width_stride: int; height_offset: int; width_offset: int; scales: _Scalars[float]; aspect_ratios: _Scalars[float]
class GroupNorm(_Message): ...
class HardExampleMiner(_Message): num_hard_examples: int; iou_threshold: float; loss_type: int; max_negatives_per_positive: int; min_negatives_per_image: int; BOTH: int; CLASSIFICATION: int; LOCALIZATION: int
class HarnessConfig(_Message): seed: int; micro_batch_size: int; batch_schedule: _Messages[HarnessConfig_BatchStage]; class_balanced: HarnessConfig_ClassBalanced; aspect_buckets: int; early_stopping: HarnessConfig_EarlyStopping; backbone_variant: int; learning_rate_scaling: int; base_batch_size: int; repeat_factor_threshold: float; full_size_decoding: bool; model_garden_backbone: str; bifpn_skips_equal_widths: bool; later_classes: _Messages[HarnessConfig_LaterClass]; tune: bool; tiles: HarnessConfig_Tiles; extensions: _Messages[HarnessConfig_Extension]; weight_decay: float; parameter_groups: _Messages[HarnessConfig_ParameterGroup]; OD_API: int; TIMM: int; NONE: int; LINEAR: int; SQUARE_ROOT: int
class HarnessConfig_BatchStage(_Message): step: int; batch_size: int
class HarnessConfig_ClassBalanced(_Message): classes_per_batch: int; examples_per_class: int
class HarnessConfig_EarlyStopping(_Message): patience: int
class HarnessConfig_Extension(_Message): step: int; end_step: int; start_rate: float; peak_rate: float
class HarnessConfig_LaterClass(_Message): name: str; id: int; scored_as: int
class HarnessConfig_ParameterGroup(_Message): variables: _Scalars[str]; learning_rate_factor: float; weight_decay: float
class HarnessConfig_Tiles(_Message): height: int; width: int; overlap: float
class Hyperparams(_Message): op: int; regularizer: Regularizer; initializer: Initializer; activation: int; batch_norm: BatchNorm; group_norm: GroupNorm; sync_batch_norm: BatchNorm; regularize_depthwise: bool; force_use_bias: bool; NONE: int; RELU: int; RELU_6: int; SWISH: int; CONV: int; FC: int
class IdentityResizer(_Message): ...
class ImageResizer(_Message): keep_aspect_ratio_resizer: KeepAspectRatioResizer; fixed_shape_resizer: FixedShapeResizer; identity_resizer: IdentityResizer; conditional_shape_resizer: ConditionalShapeResizer; pad_to_multiple_resizer: PadToMultipleResizer
class Initializer(_Message): truncated_normal_initializer: TruncatedNormalInitializer; variance_scaling_initializer: VarianceScalingInitializer; random_normal_initializer: RandomNormalInitializer; keras_initializer_by_name: str
class InputReader(_Message): label_map_path: str; shuffle: bool; queue_capacity: int; min_after_dequeue: int; num_epochs: int; num_readers: int; load_instance_masks: bool; tf_record_input_reader: TFRecordInputReader; external_input_reader: ExternalInputReader; mask_type: int; shuffle_buffer_size: int; filenames_shuffle_buffer_size: int; prefetch_size: int; num_parallel_map_calls: int; read_block_length: int; num_keypoints: int; use_display_name: bool; num_additional_channels: int; num_parallel_batches: int; num_prefetch_batches: int; max_number_of_boxes: int; sample_1_of_n_examples: int; name: str; load_multiclass_scores: bool; load_context_features: bool; keypoint_type_weight: _Scalars[float]; include_source_id: bool; expand_labels_hierarchy: bool; input_type: int; load_dense_pose: bool; frame_index: int; load_track_id: bool; sample_from_datasets_weights: _Scalars[float]; drop_remainder: bool; load_context_image_ids: bool; load_keypoint_depth_features: bool; use_keypoint_label_map: bool
class Int64List(_Message): value: _Scalars[int]
class IoaSimilarity(_Message): ...
class IouSimilarity(_Message): ...
class KeepAspectRatioResizer(_Message): min_dimension: int; max_dimension: int; resize_method: int; pad_to_max_dimension: bool; convert_to_grayscale: bool; per_channel_pad_value: _Scalars[float]
class KeypointBoxCoder(_Message): num_keypoints: int; y_scale: float; x_scale: float; height_scale: float; width_scale: float
class KeypointEdge(_Message): start: int; end: int
class L1LocalizationLoss(_Message): ...
class L1Regularizer(_Message): weight: float
class L2Regularizer(_Message): weight: float
class LearningRate(_Message): constant_learning_rate: ConstantLearningRate; exponential_decay_learning_rate: ExponentialDecayLearningRate; manual_step_learning_rate: ManualStepLearningRate; cosine_decay_learning_rate: CosineDecayLearningRate
class LocalizationLoss(_Message): weighted_l2: WeightedL2LocalizationLoss; weighted_smooth_l1: WeightedSmoothL1LocalizationLoss; weighted_iou: WeightedIOULocalizationLoss; l1_localization_loss: L1LocalizationLoss; weighted_giou: WeightedGIOULocalizationLoss
class Loss(_Message): localization_loss: LocalizationLoss; classification_loss: ClassificationLoss; hard_example_miner: HardExampleMiner; classification_weight: float; localization_weight: float; random_example_sampler: RandomExampleSampler; equalization_loss: Loss_EqualizationLoss; expected_loss_weights: int; min_num_negative_samples: float; desired_negative_sampling_ratio: float; NONE: int; EXPECTED_SAMPLING: int; REWEIGHTING_UNMATCHED_ANCHORS: int
class Loss_EqualizationLoss(_Message): weight: float; exclude_prefixes: _Scalars[str]
class ManualStepLearningRate(_Message): initial_learning_rate: float; schedule: _Messages[ManualStepLearningRate_LearningRateSchedule]; warmup: bool
class ManualStepLearningRate_LearningRateSchedule(_Message): step: int; learning_rate: float
class MaskRCNNBoxPredictor(_Message): fc_hyperparams: Hyperparams; use_dropout: bool; dropout_keep_probability: float; box_code_size: int; conv_hyperparams: Hyperparams; predict_instance_masks: bool; mask_prediction_conv_depth: int; predict_keypoints: bool; mask_height: int; mask_width: int; mask_prediction_num_conv_layers: int; masks_are_class_agnostic: bool; share_box_across_classes: bool; convolve_then_upsample_masks: bool
class Matcher(_Message): argmax_matcher: ArgMaxMatcher; bipartite_matcher: BipartiteMatcher
class MeanStddevBoxCoder(_Message): stddev: float
class MomentumOptimizer(_Message): learning_rate: LearningRate; momentum_optimizer_value: float
class MultiscaleAnchorGenerator(_Message): min_level: int; max_level: int; anchor_scale: float; aspect_ratios: _Scalars[float]; scales_per_octave: int; normalize_coordinates: bool
class NegSqDistSimilarity(_Message): ...
class NormalizeImage(_Message): original_minval: float; original_maxval: float; target_minval: float; target_maxval: float
class Optimizer(_Message): rms_prop_optimizer: RMSPropOptimizer; momentum_optimizer: MomentumOptimizer; adam_optimizer: AdamOptimizer; use_moving_average: bool; moving_average_decay: float
class PadToMultipleResizer(_Message): multiple: int; convert_to_grayscale: bool
class ParameterizedMetric(_Message): coco_keypoint_metrics: CocoKeypointMetrics
class PenaltyReducedLogisticFocalLoss(_Message): alpha: float; beta: float
class PostProcessing(_Message): batch_non_max_suppression: BatchNonMaxSuppression; score_converter: int; logit_scale: float; calibration_config: CalibrationConfig; IDENTITY: int; SIGMOID: int; SOFTMAX: int
class PreprocessingStep(_Message): normalize_image: NormalizeImage; random_horizontal_flip: RandomHorizontalFlip; random_pixel_value_scale: RandomPixelValueScale; random_image_scale: RandomImageScale; random_rgb_to_gray: RandomRGBtoGray; random_adjust_brightness: RandomAdjustBrightness; random_adjust_contrast: RandomAdjustContrast; random_adjust_hue: RandomAdjustHue; random_adjust_saturation: RandomAdjustSaturation; random_distort_color: RandomDistortColor; random_jitter_boxes: RandomJitterBoxes; random_crop_image: RandomCropImage; random_pad_image: RandomPadImage; random_crop_pad_image: RandomCropPadImage; random_crop_to_aspect_ratio: RandomCropToAspectRatio; random_black_patches: RandomBlackPatches; random_resize_method: RandomResizeMethod; scale_boxes_to_pixel_coordinates: ScaleBoxesToPixelCoordinates; resize_image: ResizeImage; subtract_channel_mean: SubtractChannelMean; ssd_random_crop: SSDRandomCrop; ssd_random_crop_pad: SSDRandomCropPad; ssd_random_crop_fixed_aspect_ratio: SSDRandomCropFixedAspectRatio; ssd_random_crop_pad_fixed_aspect_ratio: SSDRandomCropPadFixedAspectRatio; random_vertical_flip: RandomVerticalFlip; random_rotation90: RandomRotation90; rgb_to_gray: RGBtoGray; convert_class_logits_to_softmax: ConvertClassLogitsToSoftmax; random_absolute_pad_image: RandomAbsolutePadImage; random_self_concat_image: RandomSelfConcatImage; autoaugment_image: AutoAugmentImage; drop_label_probabilistically: DropLabelProbabilistically; remap_labels: RemapLabels; random_jpeg_quality: RandomJpegQuality; random_downscale_to_target_pixels: RandomDownscaleToTargetPixels; random_patch_gaussian: RandomPatchGaussian; random_square_crop_by_scale: RandomSquareCropByScale; random_scale_crop_and_pad_to_square: RandomScaleCropAndPadToSquare; adjust_gamma: AdjustGamma
class Quantization(_Message): delay: int; weight_bits: int; activation_bits: int; symmetric: bool
class RGBtoGray(_Message): ...
class RMSPropOptimizer(_Message): learning_rate: LearningRate; momentum_optimizer_value: float; decay: float; epsilon: float
class RandomAbsolutePadImage(_Message): max_height_padding: int; max_width_padding: int; pad_color: _Scalars[float]
class RandomAdjustBrightness(_Message): max_delta: float
class RandomAdjustContrast(_Message): min_delta: float; max_delta: float
class RandomAdjustHue(_Message): max_delta: float
class RandomAdjustSaturation(_Message): min_delta: float; max_delta: float
class RandomBlackPatches(_Message): max_black_patches: int; probability: float; size_to_image_ratio: float
class RandomCropImage(_Message): min_object_covered: float; min_aspect_ratio: float; max_aspect_ratio: float; min_area: float; max_area: float; overlap_thresh: float; random_coef: float; clip_boxes: bool
class RandomCropPadImage(_Message): min_object_covered: float; min_aspect_ratio: float; max_aspect_ratio: float; min_area: float; max_area: float; overlap_thresh: float; random_coef: float; min_padded_size_ratio: _Scalars[float]; max_padded_size_ratio: _Scalars[float]; pad_color: _Scalars[float]; clip_boxes: bool
class RandomCropToAspectRatio(_Message): aspect_ratio: float; overlap_thresh: float; clip_boxes: bool
class RandomDistortColor(_Message): color_ordering: int
class RandomDownscaleToTargetPixels(_Message): random_coef: float; min_target_pixels: int; max_target_pixels: int
class RandomExampleSampler(_Message): positive_sample_fraction: float
class RandomHorizontalFlip(_Message): keypoint_flip_permutation: _Scalars[int]; probability: float
class RandomImageScale(_Message): min_scale_ratio: float; max_scale_ratio: float
class RandomJitterBoxes(_Message): ratio: float; jitter_mode: int; DEFAULT: int; EXPAND: int; SHRINK: int; EXPAND_SYMMETRIC: int; SHRINK_SYMMETRIC: int; EXPAND_SYMMETRIC_XY: int; SHRINK_SYMMETRIC_XY: int
class RandomJpegQuality(_Message): random_coef: float; min_jpeg_quality: int; max_jpeg_quality: int
class RandomNormalInitializer(_Message): mean: float; stddev: float
class RandomPadImage(_Message): min_image_height: int; min_image_width: int; max_image_height: int; max_image_width: int; pad_color: _Scalars[float]
class RandomPatchGaussian(_Message): random_coef: float; min_patch_size: int; max_patch_size: int; min_gaussian_stddev: float; max_gaussian_stddev: float
class RandomPixelValueScale(_Message): minval: float; maxval: float
class RandomRGBtoGray(_Message): probability: float
class RandomResizeMethod(_Message): target_height: int; target_width: int
class RandomRotation90(_Message): keypoint_rot_permutation: _Scalars[int]; probability: float
class RandomScaleCropAndPadToSquare(_Message): output_size: int; scale_min: float; scale_max: float
class RandomSelfConcatImage(_Message): concat_vertical_probability: float; concat_horizontal_probability: float
class RandomSquareCropByScale(_Message): max_border: int; scale_min: float; scale_max: float; num_scales: int
class RandomVerticalFlip(_Message): keypoint_flip_permutation: _Scalars[int]; probability: float
class RegionSimilarityCalculator(_Message): neg_sq_dist_similarity: NegSqDistSimilarity; iou_similarity: IouSimilarity; ioa_similarity: IoaSimilarity; thresholded_iou_similarity: ThresholdedIouSimilarity
class Regularizer(_Message): l1_regularizer: L1Regularizer; l2_regularizer: L2Regularizer
class RemapLabels(_Message): original_labels: _Scalars[int]; new_label: int
class ResizeImage(_Message): new_height: int; new_width: int; method: int; AREA: int; BICUBIC: int; BILINEAR: int; NEAREST_NEIGHBOR: int
class RfcnBoxPredictor(_Message): conv_hyperparams: Hyperparams; num_spatial_bins_height: int; num_spatial_bins_width: int; depth: int; box_code_size: int; crop_height: int; crop_width: int
class SSDRandomCrop(_Message): operations: _Messages[SSDRandomCropOperation]
class SSDRandomCropFixedAspectRatio(_Message): operations: _Messages[SSDRandomCropFixedAspectRatioOperation]; aspect_ratio: float
class SSDRandomCropFixedAspectRatioOperation(_Message): min_object_covered: float; min_area: float; max_area: float; overlap_thresh: float; random_coef: float; clip_boxes: bool
class SSDRandomCropOperation(_Message): min_object_covered: float; min_aspect_ratio: float; max_aspect_ratio: float; min_area: float; max_area: float; overlap_thresh: float; random_coef: float; clip_boxes: bool
class SSDRandomCropPad(_Message): operations: _Messages[SSDRandomCropPadOperation]
class SSDRandomCropPadFixedAspectRatio(_Message): operations: _Messages[SSDRandomCropPadFixedAspectRatioOperation]; aspect_ratio: float; min_padded_size_ratio: _Scalars[float]; max_padded_size_ratio: _Scalars[float]
class SSDRandomCropPadFixedAspectRatioOperation(_Message): min_object_covered: float; min_aspect_ratio: float; max_aspect_ratio: float; min_area: float; max_area: float; overlap_thresh: float; random_coef: float; clip_boxes: bool
class SSDRandomCropPadOperation(_Message): min_object_covered: float; min_aspect_ratio: float; max_aspect_ratio: float; min_area: float; max_area: float; overlap_thresh: float; random_coef: float; min_padded_size_ratio: _Scalars[float]; max_padded_size_ratio: _Scalars[float]; pad_color_r: float; pad_color_g: float; pad_color_b: float; clip_boxes: bool
class ScaleBoxesToPixelCoordinates(_Message): ...
class SigmoidCalibration(_Message): sigmoid_parameters: SigmoidParameters
class SigmoidFocalClassificationLoss(_Message): anchorwise_output: bool; gamma: float; alpha: float
class SigmoidParameters(_Message): a: float; b: float
class SquareBoxCoder(_Message): y_scale: float; x_scale: float; length_scale: float
class Ssd(_Message): num_classes: int; image_resizer: ImageResizer; feature_extractor: SsdFeatureExtractor; box_coder: BoxCoder; matcher: Matcher; similarity_calculator: RegionSimilarityCalculator; box_predictor: BoxPredictor; anchor_generator: AnchorGenerator; post_processing: PostProcessing; normalize_loss_by_num_matches: bool; loss: Loss; encode_background_as_zeros: bool; negative_class_weight: float; normalize_loc_loss_by_codesize: bool; inplace_batchnorm_update: bool; freeze_batchnorm: bool; add_background_class: bool; use_confidences_as_targets: bool; implicit_example_weight: float; explicit_background_class: bool; mask_head_config: Ssd_MaskHead; return_raw_detections_during_predict: bool
class SsdAnchorGenerator(_Message): num_layers: int; min_scale: float; max_scale: float; aspect_ratios: _Scalars[float]; reduce_boxes_in_lowest_layer: bool; base_anchor_height: float; base_anchor_width: float; height_stride: _Scalars[int]; width_stride: _Scalars[int]; height_offset: _Scalars[int]; width_offset: _Scalars[int]; scales: _Scalars[float]; interpolated_scale_aspect_ratio: float
class SsdFeatureExtractor(_Message): type: str; depth_multiplier: float; min_depth: int; conv_hyperparams: Hyperparams; pad_to_multiple: int; use_explicit_padding: bool; use_depthwise: bool; override_base_feature_extractor_hyperparams: bool; fpn: FeaturePyramidNetworks; bifpn: BidirectionalFeaturePyramidNetworks; replace_preprocessor_with_placeholder: bool; num_layers: int; spaghettinet_arch_name: str; use_hardswish: bool
class Ssd_MaskHead(_Message): mask_height: int; mask_width: int; masks_are_class_agnostic: bool; mask_prediction_conv_depth: int; mask_prediction_num_conv_layers: int; convolve_then_upsample_masks: bool; mask_loss_weight: float; mask_loss_sample_size: int; conv_hyperparams: Hyperparams; initial_crop_size: int
class StringIntLabelMap(_Message): item: _Messages[StringIntLabelMapItem]
class StringIntLabelMapItem(_Message): name: str; id: int; display_name: str; keypoints: _Messages[StringIntLabelMapItem_KeypointMap]; ancestor_ids: _Scalars[int]; descendant_ids: _Scalars[int]; frequency: int; instance_count: int
class StringIntLabelMapItem_KeypointMap(_Message): id: int; label: str
class SubtractChannelMean(_Message): means: _Scalars[float]
class TFRecordInputReader(_Message): input_path: _Scalars[str]
class TemperatureScalingCalibration(_Message): scaler: float
class ThresholdedIouSimilarity(_Message): iou_threshold: float
class TrainConfig(_Message): batch_size: int; data_augmentation_options: _Messages[PreprocessingStep]; sync_replicas: bool; keep_checkpoint_every_n_hours: float; optimizer: Optimizer; gradient_clipping_by_norm: float; fine_tune_checkpoint: str; from_detection_checkpoint: bool; num_steps: int; startup_delay_steps: float; bias_grad_multiplier: float; freeze_variables: _Scalars[str]; replicas_to_aggregate: int; batch_queue_capacity: int; num_batch_queue_threads: int; prefetch_queue_capacity: int; merge_multiple_label_boxes: bool; add_regularization_loss: bool; load_all_detection_checkpoint_vars: bool; max_number_of_boxes: int; unpad_groundtruth_tensors: bool; fine_tune_checkpoint_type: str; retain_original_images: bool; use_multiclass_scores: bool; update_trainable_variables: _Scalars[str]; use_bfloat16: bool; summarize_gradients: bool; fine_tune_checkpoint_version: int; run_fine_tune_checkpoint_dummy_computation: bool
class TrainEvalPipelineConfig(_Message): model: DetectionModel; train_config: TrainConfig; train_input_reader: InputReader; eval_config: EvalConfig; eval_input_reader: _Messages[InputReader]; graph_rewriter: GraphRewriter; harness: HarnessConfig
class TruncatedNormalInitializer(_Message): mean: float; stddev: float
class VarianceScalingInitializer(_Message): factor: float; uniform: bool; mode: int; FAN_IN: int; FAN_OUT: int; FAN_AVG: int
class WeightSharedConvolutionalBoxPredictor(_Message): conv_hyperparams: Hyperparams; depth: int; num_layers_before_predictor: int; kernel_size: int; box_code_size: int; class_prediction_bias_init: float; use_dropout: bool; dropout_keep_probability: float; share_prediction_tower: bool; use_depthwise: bool; score_converter: int; box_encodings_clip_range: WeightSharedConvolutionalBoxPredictor_BoxEncodingsClipRange; apply_conv_hyperparams_to_heads: bool; apply_conv_hyperparams_pointwise: bool; IDENTITY: int; SIGMOID: int
class WeightSharedConvolutionalBoxPredictor_BoxEncodingsClipRange(_Message): min: float; max: float
class WeightedDiceClassificationLoss(_Message): squared_normalization: bool; is_prediction_probability: bool
class WeightedGIOULocalizationLoss(_Message): ...
class WeightedIOULocalizationLoss(_Message): ...
class WeightedL2LocalizationLoss(_Message): anchorwise_output: bool
class WeightedSigmoidClassificationLoss(_Message): anchorwise_output: bool
class WeightedSmoothL1LocalizationLoss(_Message): anchorwise_output: bool; delta: float
class WeightedSoftmaxClassificationAgainstLogitsLoss(_Message): anchorwise_output: bool; logit_scale: float
class WeightedSoftmaxClassificationLoss(_Message): anchorwise_output: bool; logit_scale: float
class XYPairs(_Message): x_y_pair: _Messages[XYPairs_XYPair]; training_data_type: int
class XYPairs_XYPair(_Message): x: float; y: float

Pipeline = TrainEvalPipelineConfig
