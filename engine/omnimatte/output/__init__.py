"""The output directory: its manifest, its lock, and atomic commits (docs/correcting.md).

    OUT/layers.####.exr, OUT/sound.mov    the visible result: the pending one if there is one, else the committed one
    OUT/.omnimatte/split.json             the manifest (`matte.json` for a matte)
    OUT/.omnimatte/earlier/DIGEST/        files that the pending result displaces
    OUT/.omnimatte.split/                 the lock and the stage cache, which are disposable

`inventory` lists the files that exist, `reconciliation` brings the `manifest` into line with them, and `directory`
commits a new manifest and moves the files to match it.
"""
