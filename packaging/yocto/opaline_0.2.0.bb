SUMMARY = "The target's tools of Opaline, a statistical system profiler"
LICENSE = "MIT"
LIC_FILES_CHKSUM = "file://LICENSE;md5=7590da5361ad8b77d28e322c01f833ab"

# From 'make dist'; put it in files/ beside this recipe.
SRC_URI = "file://opaline-${PV}.tar.gz"

DEPENDS = "elfutils fmt libpfm4 popt protozero rapidjson robin-map utfcpp xxhash xz zlib zstd"

inherit autotools pkgconfig systemd bash-completion

EXTRA_OECONF = "--disable-report-tools --with-systemd-unit-dir=${systemd_system_unitdir}"

SYSTEMD_SERVICE:${PN} = "oprofiled.service"
SYSTEMD_AUTO_ENABLE = "disable"
FILES:${PN} += "${datadir}/zsh ${systemd_system_unitdir}"
RCONFLICTS:${PN} = "oprofile"
