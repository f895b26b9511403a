"""The input readers and `eval_config`."""

from harness.specs.fields import IGNORED_IN_TF2, Table, changed, honoured, idle, refused

_ONCE = "every image is scored once"

STATUS: Table = {
    **honoured(
        "InputReader",
        "label_map_path tf_record_input_reader shuffle max_number_of_boxes sample_1_of_n_examples"
        " sample_from_datasets_weights",
    ),
    **honoured("TFRecordInputReader", "input_path"),
    **idle(
        "InputReader",
        "queue_capacity min_after_dequeue num_readers shuffle_buffer_size prefetch_size"
        " filenames_shuffle_buffer_size num_parallel_map_calls read_block_length"
        " num_parallel_batches num_prefetch_batches",
        "records are read by id, with no queue or shuffle buffer to tune",
    ),
    **idle("InputReader", "name use_display_name include_source_id", IGNORED_IN_TF2),
    **idle("InputReader", "mask_type", "masks are not read"),
    **idle("InputReader", "drop_remainder", "no record is ever dropped to fill a batch"),
    **idle("InputReader", "num_epochs", f"num_steps sets the length; {IGNORED_IN_TF2}"),
    **refused(
        "InputReader",
        "external_input_reader load_instance_masks num_keypoints num_additional_channels"
        " load_multiclass_scores load_context_features keypoint_type_weight input_type"
        " expand_labels_hierarchy load_dense_pose frame_index load_track_id"
        " load_context_image_ids load_keypoint_depth_features use_keypoint_label_map",
    ),
    **idle("eval_input_reader", "num_epochs", _ONCE, agreeing=(1,)),
    **idle("eval_input_reader", "shuffle", _ONCE, agreeing=(False,)),
    **idle("eval_input_reader", "sample_from_datasets_weights", _ONCE),
    **changed(
        "eval_input_reader",
        "max_number_of_boxes",
        "evaluation uses all of an image's boxes, where the OD API cuts them",
    ),
    **honoured(
        "EvalConfig",
        "batch_size use_moving_averages num_visualizations min_score_threshold"
        " max_num_boxes_to_visualize metrics_set include_metrics_per_category"
        " all_metrics_per_category",
    ),
    **idle("EvalConfig", "num_examples max_evals", _ONCE),
    **idle(
        "EvalConfig", "save_graph eval_master export_path visualization_export_dir", IGNORED_IN_TF2
    ),
    **idle("EvalConfig", "eval_interval_secs", "--eval_every sets the interval, in steps"),
    **idle(
        "EvalConfig",
        "skip_scores skip_labels visualize_groundtruth_boxes groundtruth_box_visualization_color"
        " keep_image_id_for_visualization_export retain_original_images",
        "pictures always show labelled detections beside the ground truth",
    ),
    **idle(
        "EvalConfig",
        "image_classes_field_map_empty_to_ones",
        "labels of whole images are not read",
        agreeing=(True,),
    ),
    **refused(
        "EvalConfig",
        "ignore_groundtruth eval_instance_masks recall_lower_bound recall_upper_bound"
        " retain_original_image_additional_channels force_no_resize use_dummy_loss_in_eval"
        " parameterized_metric keypoint_edge skip_predictions_for_unlabeled_class super_categories",
    ),
}
