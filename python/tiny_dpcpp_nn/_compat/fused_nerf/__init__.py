"""`ns-train fused-nerf`. Only nerfstudio imports this, through the package's entry point.

A run's config.yml names the classes in here, so they must stay importable.
"""

from nerfstudio.configs.base_config import LoggingConfig, ViewerConfig
from nerfstudio.data.datamanagers.base_datamanager import VanillaDataManagerConfig
from nerfstudio.data.dataparsers.nerfstudio_dataparser import NerfstudioDataParserConfig
from nerfstudio.engine.trainer import TrainerConfig
from nerfstudio.pipelines.base_pipeline import VanillaPipelineConfig
from nerfstudio.plugins.types import MethodSpecification

from .data import FusedDataManager
from .model import FusedModelConfig
from .trainer import FusedTrainer

METHOD = MethodSpecification(
    TrainerConfig(
        _target=FusedTrainer,
        method_name="fused-nerf",
        max_num_iterations=8000,
        steps_per_save=2000,
        steps_per_eval_batch=1000,
        steps_per_eval_image=2000,
        pipeline=VanillaPipelineConfig(
            datamanager=VanillaDataManagerConfig(
                _target=FusedDataManager,
                dataparser=NerfstudioDataParserConfig(),
                train_num_rays_per_batch=0,
                eval_num_rays_per_batch=4096,
            ),
            model=FusedModelConfig(),
        ),
        optimizers={},
        logging=LoggingConfig(steps_per_log=50),
        viewer=ViewerConfig(websocket_host="127.0.0.1"),
        vis="viewer",
    ),
    "tiny-dpcpp-nn's radiance field, in fused kernels for Intel Arc, NVIDIA and CPUs.",
)
