<?xml version="1.0" encoding="UTF-8"?>
<mime-info xmlns="http://www.freedesktop.org/standards/shared-mime-info">
  <mime-type type="application/x-heidelberg-e2e">
    <comment>Heidelberg OCT export</comment>
    <glob pattern="*.e2e"/>
    <magic><match type="string" offset="0" value="E2EMultipleVolumeFile"/></magic>
  </mime-type>
  <mime-type type="application/x-heidelberg-vol">
    <comment>Heidelberg OCT volume</comment>
    <glob pattern="*.vol"/>
    <magic><match type="string" offset="0" value="HSF-OCT"/></magic>
  </mime-type>
  <mime-type type="application/x-topcon-oct">
    <comment>Topcon OCT scan</comment>
    <glob pattern="*.fda"/>
    <glob pattern="*.fds"/>
    <magic><match type="string" offset="0" value="FOCTF"/></magic>
  </mime-type>
  <mime-type type="application/x-zeiss-cube">
    <comment>Zeiss OCT cube</comment>
    <glob pattern="*_cube_z.img" weight="60"/>
    <glob pattern="*_cube_raw.img" weight="60"/>
  </mime-type>
</mime-info>
