/* The tool interface. */
#include "../check.h"

static char name[256], text[4096];
static int number, len;

static void a_setting_can_be_changed_until_the_job_is_joined(void) {
    MPI_T_cvar_handle handle;
    MPI_Datatype type;
    MPI_Comm host;
    int index, count, room = 4;
    CHECK(MPI_T_cvar_get_index("FARWIN_TOKEN", &index) == MPI_T_ERR_INVALID_NAME);
    CHECK(!MPI_T_cvar_get_index("FARWIN_TCP_STREAMS", &index));
    CHECK(!MPI_T_cvar_get_info(index, name, &room, NULL, &type, NULL, NULL, &len, NULL, NULL));
    CHECK(!strcmp(name, "FAR") && room == 19 && type == MPI_CHAR && len > 20);
    CHECK(!MPI_T_cvar_handle_alloc(index, NULL, &handle, &count) && count == sizeof text);
    CHECK(MPI_T_cvar_write(handle, "many") == MPI_T_ERR_INVALID);
    CHECK(!MPI_T_cvar_read(handle, text) && !strcmp(text, "1"));
    CHECK(!MPI_T_cvar_handle_free(&handle) && handle == MPI_T_CVAR_HANDLE_NULL);
    CHECK(MPI_T_cvar_read(handle, text) == MPI_T_ERR_INVALID_HANDLE);

    MPI_T_cvar_get_index("FARWIN_TRANSPORT", &index);
    MPI_T_cvar_handle_alloc(index, NULL, &handle, &count);
    CHECK(!MPI_T_cvar_write(handle, "tcp"));
    MPI_T_cvar_get_index("FARWIN_HOST_ID", &index);
    MPI_T_cvar_handle_alloc(index, NULL, &handle, &count);
    CHECK(!MPI_T_cvar_write(handle, getenv("FARWIN_RANK") ?: "alone"));
    begin();
    MPI_Comm_split_type(WORLD, MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL, &host);
    CHECK(!MPI_Comm_size(host, &number) && number == 1);
    CHECK(MPI_T_cvar_write(handle, "other") == MPI_T_ERR_CVAR_SET_NEVER);
}

static void one_category_has_every_variable(void) {
    int count, controls, others[2], indices[3] = {-1, -1, -1};
    len = sizeof name;
    CHECK(!MPI_T_category_get_num(&number) && number == 1 && !MPI_T_cvar_get_num(&count));
    CHECK(!MPI_T_category_get_info(0, name, &len, NULL, NULL, &controls, others, others + 1));
    CHECK(controls == count && !others[0] && !others[1]);
    CHECK(!MPI_T_category_get_index(name, &number) && number == 0);
    CHECK(!MPI_T_category_get_pvars(0, 3, indices) && !MPI_T_category_get_events(0, 3, indices));
    CHECK(!MPI_T_category_get_categories(0, 3, indices) && indices[0] == -1);
    CHECK(!MPI_T_category_get_cvars(0, 2, indices) && indices[1] == 1 && indices[2] == -1);
    CHECK(!MPI_T_category_get_num_events(0, &number) && !number);
    CHECK(!MPI_T_category_changed(&number) && !number);
    CHECK(MPI_T_category_get_cvars(1, 2, indices) == MPI_T_ERR_INVALID_INDEX);
}

#define NO(what, call) CHECK((call) == MPI_T_ERR_INVALID_##what)

static void there_is_nothing_else(void) {
    MPI_T_pvar_session session;
    MPI_T_pvar_handle one = MPI_T_PVAR_HANDLE_NULL, all = MPI_T_PVAR_ALL_HANDLES;
    MPI_T_event_registration event = 0;
    MPI_T_cb_safety safety = MPI_T_CB_REQUIRE_NONE;
    MPI_Info info = MPI_INFO_NULL;
    MPI_Count time;
    CHECK(!MPI_T_pvar_get_num(&number) && !number && !MPI_T_event_get_num(&number) && !number);
    CHECK(!MPI_T_source_get_num(&number) && !number && !MPI_T_pvar_session_create(&session));
    CHECK(!MPI_T_pvar_start(session, all) && !MPI_T_pvar_stop(session, all));
    CHECK(!MPI_T_pvar_reset(session, all));
    NO(NAME, MPI_T_pvar_get_index("x", MPI_T_PVAR_CLASS_COUNTER, &number));
    NO(NAME, MPI_T_event_get_index("x", &number));
    NO(INDEX, MPI_T_pvar_get_info(0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0));
    NO(INDEX, MPI_T_pvar_handle_alloc(session, 0, NULL, &one, &number));
    NO(INDEX, MPI_T_source_get_info(0, 0, 0, 0, 0, 0, 0, 0, 0));
    NO(INDEX, MPI_T_source_get_timestamp(0, &time));
    NO(INDEX, MPI_T_event_get_info(0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0));
    NO(INDEX, MPI_T_event_handle_alloc(0, NULL, info, &event));
    NO(HANDLE, MPI_T_pvar_handle_free(session, &one));
    NO(HANDLE, MPI_T_pvar_read(session, one, text));
    NO(HANDLE, MPI_T_pvar_readreset(session, one, text));
    NO(HANDLE, MPI_T_pvar_write(session, one, text));
    NO(HANDLE, MPI_T_enum_get_info(MPI_T_ENUM_NULL, &number, name, &len));
    NO(HANDLE, MPI_T_enum_get_item(MPI_T_ENUM_NULL, 0, &number, name, &len));
    NO(HANDLE, MPI_T_event_handle_free(event, NULL, NULL));
    NO(HANDLE, MPI_T_event_handle_get_info(event, &info));
    NO(HANDLE, MPI_T_event_handle_set_info(event, info));
    NO(HANDLE, MPI_T_event_register_callback(event, safety, info, NULL, NULL));
    NO(HANDLE, MPI_T_event_callback_get_info(event, safety, &info));
    NO(HANDLE, MPI_T_event_callback_set_info(event, safety, info));
    NO(HANDLE, MPI_T_event_set_dropped_handler(event, NULL));
    NO(HANDLE, MPI_T_event_read(0, 0, text));
    NO(HANDLE, MPI_T_event_copy(0, text));
    NO(HANDLE, MPI_T_event_get_source(0, &number));
    NO(HANDLE, MPI_T_event_get_timestamp(0, &time));
    CHECK(!MPI_T_pvar_session_free(&session));
    NO(SESSION, MPI_T_pvar_start(session, all));
}

int main(void) {
    CHECK(MPI_T_cvar_get_num(&number) == MPI_T_ERR_NOT_INITIALIZED);
    CHECK(!MPI_T_init_thread(MPI_THREAD_FUNNELED, &number) && number == MPI_THREAD_FUNNELED);
    CHECK(MPI_T_cvar_get_num(NULL) == MPI_T_ERR_INVALID);
    a_setting_can_be_changed_until_the_job_is_joined();
    one_category_has_every_variable();
    there_is_nothing_else();
    CHECK(!MPI_T_finalize() && MPI_T_finalize() == MPI_T_ERR_NOT_INITIALIZED);
    return end();
}
