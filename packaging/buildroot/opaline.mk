# Builds the tree that this file lies in.
OPALINE_VERSION = 0.2.0
OPALINE_SITE := $(realpath $(dir $(lastword $(MAKEFILE_LIST)))/../..)
OPALINE_SITE_METHOD = local
OPALINE_OVERRIDE_SRCDIR_RSYNC_EXCLUSIONS = --exclude /build
OPALINE_LICENSE = MIT
OPALINE_LICENSE_FILES = LICENSE
OPALINE_AUTORECONF = YES
OPALINE_DEPENDENCIES = host-pkgconf elfutils fmt libpfm4 popt protozero rapidjson utfcpp xxhash xz zlib zstd
# The headers of tsl-robin-map are the same for every CPU. Name the directory that has tsl/ in it.
OPALINE_ROBIN_MAP ?= $(STAGING_DIR)/usr/include
OPALINE_CONF_ENV = CPPFLAGS="$(TARGET_CPPFLAGS) -I$(OPALINE_ROBIN_MAP) -I$(STAGING_DIR)/usr/include/utf8cpp"
OPALINE_CONF_OPTS = --disable-report-tools

define OPALINE_INSTALL_INIT_SYSV
	$(INSTALL) -D -m 0755 $(@D)/packaging/oprofiled.init $(TARGET_DIR)/etc/init.d/S90oprofiled
endef

$(eval $(autotools-package))
