#pragma once

// All of Muster's runtime.
#include <muster/checkpoint.h>
#include <muster/checkpoint_store.h>
#include <muster/clipping.h>
#include <muster/communicator.h>
#include <muster/data_loader.h>
#include <muster/dataset.h>
#include <muster/distributed_data_parallel.h>
#include <muster/engine.h>
#include <muster/error.h>
#include <muster/log.h>
#include <muster/metrics_log.h>
#include <muster/mnist.h>
#include <muster/optimizers.h>
#include <muster/precision.h>
#include <muster/progress_bar.h>
#include <muster/random.h>
#include <muster/report_failure.h>
#include <muster/safetensors.h>
#include <muster/state_dict.h>
#include <muster/trainer.h>
#include <muster/world.h>
