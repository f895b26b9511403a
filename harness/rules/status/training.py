"""The top level, `train_config` and the `harness` block."""

from harness.specs.fields import (
    IGNORED_IN_TF2,
    Table,
    changed,
    honoured,
    idle,
    refused,
    same_either_way,
)

STATUS: Table = {
    **honoured(
        "TrainEvalPipelineConfig",
        "model train_config train_input_reader eval_config eval_input_reader harness",
    ),
    **refused("TrainEvalPipelineConfig", "graph_rewriter"),
    **honoured(
        "HarnessConfig",
        "seed backbone_variant micro_batch_size batch_schedule class_balanced aspect_buckets"
        " learning_rate_scaling base_batch_size repeat_factor_threshold early_stopping"
        " full_size_decoding",
    ),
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
    **idle(
        "TrainConfig",
        "startup_delay_steps batch_queue_capacity num_batch_queue_threads prefetch_queue_capacity"
        " keep_checkpoint_every_n_hours summarize_gradients retain_original_images",
        IGNORED_IN_TF2,
    ),
    **idle("TrainConfig", "sync_replicas", "replicas are always in step", agreeing=(True,)),
    **idle("TrainConfig", "replicas_to_aggregate", "--gpus sets the number of replicas"),
    **same_either_way(
        "TrainConfig", "unpad_groundtruth_tensors run_fine_tune_checkpoint_dummy_computation"
    ),
    **idle(
        "TrainConfig",
        "max_number_of_boxes",
        "as in the OD API, the one that counts is in train_input_reader",
        agreeing=(100,),
    ),
    **idle(
        "TrainConfig",
        "bias_grad_multiplier",
        f"biases train at the same rate as the rest; {IGNORED_IN_TF2}",
        "warning",
        agreeing=(0, 1),
    ),
    **idle(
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
