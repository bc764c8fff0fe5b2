#include "extension.h"

static struct PyModuleDef definition = {PyModuleDef_HEAD_INIT, .m_name = "isomem._core", .m_size = -1};

PyMODINIT_FUNC PyInit__core(void) {
    isomem_py_poll_for_signals();
    PyObject *module = PyModule_Create(&definition);
    if (module && (PyModule_AddFunctions(module, isomem_py_runtime_methods) ||
                   PyModule_AddFunctions(module, isomem_py_collective_methods) ||
                   PyModule_AddFunctions(module, isomem_py_team_methods) ||
                   PyModule_AddFunctions(module, isomem_py_memory_methods) ||
                   PyModule_AddFunctions(module, isomem_py_fixed_methods) ||
                   PyModule_AddFunctions(module, isomem_py_message_methods) ||
                   PyModule_AddFunctions(module, isomem_py_fused_methods) ||
                   PyModule_AddFunctions(module, isomem_py_moe_methods) ||
                   PyModule_AddFunctions(module, isomem_py_export_methods) ||
                   PyModule_AddFunctions(module, isomem_py_tune_methods) ||
                   PyModule_AddFunctions(module, isomem_py_descriptor_methods) ||
                   PyModule_AddStringConstant(module, "VERSION", ISOMEM_VERSION)))
        Py_CLEAR(module);
    return module;
}
