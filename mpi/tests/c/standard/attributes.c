/* Attribute caching on each kind of object, with the predefined callbacks and with our own. */
#include "../check.h"

static int state, values[3];
static struct { int count, keyval; void *value; } deleted;

static int note_deletion(int keyval, void *value, void *extra) {
    CHECK(extra == &state);
    deleted.count++, deleted.keyval = keyval, deleted.value = value;
    return MPI_SUCCESS;
}

static int comm_deleted(MPI_Comm comm, int keyval, void *value, void *extra) {
    CHECK(MPI_Barrier(comm) == MPI_SUCCESS);
    return note_deletion(keyval, value, extra);
}

static int type_deleted(MPI_Datatype type, int keyval, void *value, void *extra) {
    int bytes;
    MPI_Type_size(type, &bytes);
    CHECK(bytes == sizeof(int));
    return note_deletion(keyval, value, extra);
}

static int win_deleted(MPI_Win win, int keyval, void *value, void *extra) {
    CHECK(MPI_Win_fence(MPI_MODE_NOSUCCEED, win) == MPI_SUCCESS);
    return note_deletion(keyval, value, extra);
}

/* The duplicate gets the next of the values. */
#define COPIER(name, Handle)                                                                       \
    static int name(Handle old, int keyval, void *extra, void *in, void *out, int *flag) {         \
        CHECK(old && keyval != MPI_KEYVAL_INVALID && extra == &state);                             \
        *(int **)out = (int *)in + 1;                                                              \
        *flag = 1;                                                                                 \
        return MPI_SUCCESS;                                                                        \
    }
COPIER(comm_copied, MPI_Comm)
COPIER(type_copied, MPI_Datatype)

static void *got;
static int found;
#define GET(getter, object, keyval) (getter(object, keyval, &got, &found), found ? got : NULL)

#define COPIES(Handle, original, create, set, get, erase, free_keyval, dup, free, null_copy,       \
               dup_copy, null_delete, copier, deleter)                                             \
    do {                                                                                           \
        int dropped, kept, own, before = deleted.count;                                            \
        Handle copy;                                                                               \
        create(null_copy, null_delete, &dropped, NULL);                                            \
        create(dup_copy, null_delete, &kept, NULL);                                                \
        create(copier, deleter, &own, &state);                                                     \
        CHECK(!GET(get, original, own));                                                           \
        set(original, dropped, values), set(original, kept, values), set(original, own, values);   \
        dup(original, &copy);                                                                      \
        CHECK(!GET(get, copy, dropped) && GET(get, copy, kept) == values);                         \
        CHECK(GET(get, copy, own) == &values[1] && GET(get, original, own) == values);             \
        erase(original, dropped), erase(original, kept), erase(original, own);                     \
        CHECK(!GET(get, original, kept) && deleted.count == before + 1);                           \
        CHECK(deleted.keyval == own && deleted.value == values);                                   \
        free_keyval(&dropped), free_keyval(&kept), free_keyval(&own);                              \
        CHECK(own == MPI_KEYVAL_INVALID);                                                          \
        free(&copy);                                                                               \
        CHECK(deleted.count == before + 2 && deleted.value == &values[1]);                         \
    } while (0)

static void duplicates_get_what_the_copy_callbacks_give(void) {
    COPIES(MPI_Comm, WORLD, MPI_Comm_create_keyval, MPI_Comm_set_attr, MPI_Comm_get_attr,
           MPI_Comm_delete_attr, MPI_Comm_free_keyval, MPI_Comm_dup, MPI_Comm_free,
           MPI_COMM_NULL_COPY_FN, MPI_COMM_DUP_FN, MPI_COMM_NULL_DELETE_FN, comm_copied,
           comm_deleted);
    COPIES(MPI_Comm, WORLD, MPI_Keyval_create, MPI_Attr_put, MPI_Attr_get, MPI_Attr_delete,
           MPI_Keyval_free, MPI_Comm_dup, MPI_Comm_free, MPI_NULL_COPY_FN, MPI_DUP_FN,
           MPI_NULL_DELETE_FN, comm_copied, comm_deleted);
    COPIES(MPI_Datatype, MPI_INT, MPI_Type_create_keyval, MPI_Type_set_attr, MPI_Type_get_attr,
           MPI_Type_delete_attr, MPI_Type_free_keyval, MPI_Type_dup, MPI_Type_free,
           MPI_TYPE_NULL_COPY_FN, MPI_TYPE_DUP_FN, MPI_TYPE_NULL_DELETE_FN, type_copied,
           type_deleted);
}

static void a_window_attribute_is_deleted_when_replaced_and_at_free(void) {
    int plain, own, before = deleted.count;
    MPI_Win win;
    MPI_Win_create(NULL, 0, 1, MPI_INFO_NULL, WORLD, &win);
    MPI_Win_create_keyval(MPI_WIN_DUP_FN, MPI_WIN_NULL_DELETE_FN, &plain, NULL);
    MPI_Win_create_keyval(MPI_WIN_NULL_COPY_FN, win_deleted, &own, &state);
    MPI_Win_set_attr(win, plain, values);
    CHECK(GET(MPI_Win_get_attr, win, plain) == values);
    MPI_Win_delete_attr(win, plain);
    CHECK(!GET(MPI_Win_get_attr, win, plain));
    MPI_Win_set_attr(win, own, &values[1]);
    MPI_Win_set_attr(win, own, &values[2]);
    CHECK(deleted.count == before + 1 && deleted.value == &values[1]);
    MPI_Win_free_keyval(&plain);
    MPI_Win_free_keyval(&own);
    MPI_Win_free(&win);
    CHECK(deleted.count == before + 2 && deleted.value == &values[2]);
}

static void a_freed_keyval_still_deletes_its_attribute(void) {
    int keyval;
    MPI_Comm_create_keyval(MPI_COMM_NULL_COPY_FN, comm_deleted, &keyval, &state);
    int saved = keyval;
    MPI_Comm_set_attr(WORLD, keyval, values);
    MPI_Comm_free_keyval(&keyval);
    MPI_Comm_delete_attr(WORLD, saved);
    CHECK(deleted.keyval == saved);
}

static void the_world_has_the_predefined_attributes(void) {
    int *value;
    CHECK((value = GET(MPI_Comm_get_attr, WORLD, MPI_TAG_UB)) && *value >= 32767);
    CHECK((value = GET(MPI_Attr_get, WORLD, MPI_IO)) && *value == MPI_ANY_SOURCE);
    CHECK((value = GET(MPI_Comm_get_attr, WORLD, MPI_HOST)) && *value == MPI_PROC_NULL);
    CHECK((value = GET(MPI_Comm_get_attr, WORLD, MPI_WTIME_IS_GLOBAL)) && *value == !!*value);
    CHECK((value = GET(MPI_Comm_get_attr, WORLD, MPI_LASTUSEDCODE)) && *value >= MPI_ERR_LASTCODE);
    CHECK(!(value = GET(MPI_Comm_get_attr, WORLD, MPI_APPNUM)) || *value == 0);
    CHECK(!(value = GET(MPI_Comm_get_attr, WORLD, MPI_UNIVERSE_SIZE)) || *value >= size);
}

static void finalize_deletes_the_attributes_of_self_last_first(void) {
    int before = deleted.count;
    for (int i = 0, keyval; i < 3; i++) {
        MPI_Comm_create_keyval(MPI_COMM_NULL_COPY_FN, comm_deleted, &keyval, &state);
        MPI_Comm_set_attr(MPI_COMM_SELF, keyval, &values[i]);
        MPI_Comm_free_keyval(&keyval);
    }
    end();
    CHECK(deleted.count == before + 3 && deleted.value == &values[0]);
}

int main(void) {
    begin();
    duplicates_get_what_the_copy_callbacks_give();
    a_window_attribute_is_deleted_when_replaced_and_at_free();
    a_freed_keyval_still_deletes_its_attribute();
    the_world_has_the_predefined_attributes();
    finalize_deletes_the_attributes_of_self_last_first();
}
