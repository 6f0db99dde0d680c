{
  'variables': {
    'werror%': '<!(echo ${RDMA_RPC_WERROR:-0})',
    'sanitize%': '<!(echo ${RDMA_RPC_SANITIZE:-0})',
  },
  'targets': [
    {
      'target_name': 'rdma_rpc',
      'sources': ['<!@(find addon/ -name "*.cc" | sort)'],
      'include_dirs': ['addon', '<!(node -p "path.dirname(require.resolve(\'node-addon-api\'))")'],
      'defines': [
        'NAPI_VERSION=8',
        'NODE_ADDON_API_CPP_EXCEPTIONS',
        'NODE_ADDON_API_CPP_EXCEPTIONS_ALL',
        'NODE_ADDON_API_DISABLE_DEPRECATED',
        # A worker that is being terminated can take no exception.
        'NODE_API_SWALLOW_UNTHROWABLE_EXCEPTIONS',
      ],
      'cflags!': ['-O3', '-Wno-unused-parameter'],
      'cflags': ['-O2', '-Wall', '-Wextra', '-fvisibility=hidden'],
      'cflags_cc!': ['-fno-exceptions', '-fno-rtti', '-std=gnu++17', '-std=gnu++20'],
      'cflags_cc': ['-std=gnu++17', '-fvisibility-inlines-hidden'],
      # Finalizers and libuv's callbacks may run after the last worker that loaded the addon has gone.
      'ldflags': ['-Wl,-z,nodelete'],
      'libraries': ['-ldl'],
      'conditions': [
        ['werror==1', {'cflags': ['-Werror']}],
        ['sanitize==1', {
          'cflags': ['-O1', '-g', '-fsanitize=address,undefined', '-fno-sanitize-recover=all', '-fsanitize-recover=vptr'],
          'ldflags': ['-fsanitize=address,undefined'],
        }, {
          'ldflags': ['-s'],
        }],
      ],
    },
  ],
}
